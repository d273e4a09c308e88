// The page of `stowage simulate -o html`, as a reader uses it.
import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";
import { Browser, node, pod, replica, ZONE } from "./simulate.js";

let browser;
before(async () => {
  browser = await Browser.start();
});
afterEach(() => assert.deepEqual(browser.problems.splice(0), []));
after(() => browser.stop());

const small = { cpu: "100m" };
const twoZones = [
  node("alder", "east"),
  node("birch", "west"),
  replica("web", "x", "birch", { cpu: 1 }),
  ...Array.from({ length: 9 }, (_, index) => replica("db", index, "alder", small)),
];
const withoutWest = ["--without-nodes", `${ZONE}=west`];

const cell = (page, name, when = "after") => page.locator(`button[title^="${name} ${when}"]`);
const colour = (locator, property) => locator.evaluate((it, key) => getComputedStyle(it)[key], property);
const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();

test("a node opens on a click, and lists every pod that stays or comes", async () => {
  const page = await browser.open(twoZones, withoutWest);
  await cell(page, "alder").click();
  await shows(page, "dialog[open] tr", /web-6c9f-x.*moves from birch to this node/);
  assert.equal(await page.locator("dialog tr", { hasText: "stays on this node" }).count(), 9);
  await shows(page, "dialog[open] tr", /cpu.*22%, 0.9 of 4.*47%, 1.9 of 4/);
});

test("the keyboard reaches every node, and comes back to it", async () => {
  const page = await browser.open(twoZones, withoutWest);
  await page.getByLabel("Colour by").focus();
  for (const key of ["Tab", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  await shows(page, "dialog[open] h2", "birch");
  await page.keyboard.press("Escape");
  await page.waitForURL(/#all$/);
  assert.equal(await page.locator(":focus").getAttribute("title"), "birch after, removed");
});

test("a search says in words where a pod went, and leads to the node", async () => {
  const page = await browser.open(twoZones, withoutWest);
  await page.getByRole("searchbox").pressSequentially("WEB-6c");
  await shows(page, "#matches li", "default/web-6c9f-x moves from birch to alder");
  await shows(page, "#found", "0 nodes and 1 pod match");
  await page.locator("#matches").getByRole("link", { name: "alder" }).click();
  await shows(page, "dialog[open] h2", "alder");
});

test("on a phone the question, the verdict and the causes come first", async () => {
  const nodes = Array.from({ length: 500 }, (_, index) => node(`node-${index}`, "east"));
  const objects = [...nodes, ...twoZones, pod(`huge-${"x".repeat(58)}`, { cpu: 64 })];
  const page = await browser.open(objects, withoutWest, { width: 360, height: 640 });
  await shows(page, "#question", `${ZONE}=west`);
  await shows(page, "h1", "1 pending");
  const cause = await page.locator(".cause", { hasText: "Insufficient cpu" }).boundingBox();
  assert.ok(cause.y + cause.height < 640, `the cause ends at ${cause.y + cause.height}`);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
});

test("an answer that evicts is not green", async () => {
  const full = [node("alder", "east"), replica("web", "x", "alder", { cpu: 4 })];
  const fits = await browser.open([...full, node("birch", "east"), pod("urgent", { cpu: 4 })]);
  const evicts = await browser.open([...full, pod("urgent", { cpu: 4 }, { priority: 9 })]);
  assert.notEqual(await colour(evicts.locator("h1"), "color"), await colour(fits.locator("h1"), "color"));
  await shows(evicts, ".cause", "default/web-6c9f-x is evicted from alder for default/urgent");
});

test("GPUs count in the colours among many other resources", async () => {
  const others = (amount) => Object.fromEntries([..."abcdef"].map((name) => [`${name}.example.com/unit`, amount]));
  const gpus = { "nvidia.com/gpu": 8 };
  const user = replica("train", "x", "alder", { ...others(1), ...gpus });
  const page = await browser.open([node("alder", "east", { ...others(100), ...gpus }), user]);
  assert.equal(await cell(page, "alder").getAttribute("title"), "alder after, 100% of its nvidia.com/gpu");
});

test("the scale has percentages, and tells 85% from 95% and 100%", async () => {
  const loads = { alder: "3400m", birch: "3800m", cedar: "4" };
  const objects = Object.entries(loads).flatMap(([name, cpu]) => [
    node(name, "east"),
    replica("a", name, name, { cpu }),
  ]);
  const page = await browser.open(objects);
  const shades = await Promise.all(Object.keys(loads).map((name) => colour(cell(page, name), "backgroundColor")));
  const swatch = (label) => colour(page.locator("#legend li", { hasText: label }).locator("span"), "backgroundColor");
  assert.deepEqual(shades, await Promise.all(["75–89%", "90–99%", "100%"].map(swatch)));
  assert.equal(new Set(shades).size, 3);
});

test("a near miss belongs to the pod that it is shown with", async () => {
  const page = await browser.open([node("alder", "east"), pod("large", { cpu: 5 }), pod("vast", { cpu: 50 })]);
  await page.getByRole("searchbox").fill("vast");
  await shows(page, "#matches li", "Nearest for default/vast is alder: Insufficient cpu (needs 50 cpu, 4 free)");
});

test("Back and a reload keep the controls true to the map", async () => {
  const page = await browser.open(twoZones, withoutWest);
  const expect = async (resource, words) => {
    await page.locator(`button[title="alder after, ${words}"]`).waitFor();
    assert.equal(await page.getByLabel("Colour by").inputValue(), resource);
    assert.equal(await page.getByRole("searchbox").inputValue(), "alder");
    assert.match(await cell(page, "birch").getAttribute("class"), /dim/);
  };
  await page.getByRole("searchbox").fill("alder");
  await page.getByLabel("Colour by").selectOption("pods");
  await page.reload();
  await expect("pods", "9% of its pods");
  await page.goto("about:blank");
  await page.goBack();
  await expect("pods", "9% of its pods");
  await page.goBack();
  await expect("", "47% of its cpu");
});

test("an outage and a drain show on the map and in the pods' stories", async () => {
  const outage = await browser.open(twoZones, ["--outage", `${ZONE}=west`]);
  await cell(outage, "birch").click();
  await shows(outage, "dialog[open]", /west, unreachable.*moves from this node to alder/);
  const drain = await browser.open([...twoZones, pod("bare", small, { nodeName: "birch" })], ["--drain", "birch"]);
  await cell(drain, "birch").click();
  await shows(drain, "dialog[open] tr", /default\/bare.*is stuck on this node/);
});

test("names stay text", async () => {
  const name = "</script><img src=x onerror=alert(1)>&find=#";
  const page = await browser.open([node(name, name), pod(name, { cpu: 9 }), replica("web", "x", name, small)]);
  await page.locator("button.cell").last().click();
  await shows(page, "dialog[open] h2", name);
  assert.equal(await page.locator("img").count(), 0);
});
