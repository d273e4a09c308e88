// The page of `stowage replay -o html`, as a reader uses it.
import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";
import { Browser, node, pod } from "./simulate.js";

let browser;
before(async () => {
  browser = await Browser.start();
});
afterEach(() => assert.deepEqual(browser.problems.splice(0), []));
after(() => browser.stop());

const example = ["-f", "examples/two-teams", "--jobs", "examples/two-teams/jobs.csv"];
const replay = (objects, flags, viewport) => browser.open(objects, flags, viewport, "replay");
const twoTeams = (viewport) => replay([node("spare", "east")], example, viewport);
const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();

test("the chart stacks the queues up to the capacity, and reads out a moment", async () => {
  const page = await twoTeams();
  await shows(page, "#used text", "capacity 32");
  assert.equal(await page.locator("#used path").count(), 2);
  const stack = await page.locator("#used path").first().boundingBox();
  const capacity = await page.locator("#used line.level").boundingBox();
  assert.ok(Math.abs(stack.y - capacity.y) < 2, `the stack ends at ${stack.y}, and the capacity is at ${capacity.y}`);
  await page.locator("#used").focus();
  await page.keyboard.press("ArrowRight");
  await shows(page, "#moment", "At 0: vision uses 8; speech uses 0.");
  await page.mouse.move(stack.x + stack.width / 10, stack.y + 20);
  await shows(page, "#moment", "vision uses 32");
});

test("a chosen queue and resource survive a reload", async () => {
  const page = await twoTeams();
  await page.getByRole("button", { name: "speech" }).click();
  await page.getByLabel("Resource").selectOption("memory");
  await page.waitForURL(/resource=memory&queue=speech/);
  await page.reload();
  await shows(page, "button[aria-pressed=true]", "speech");
  await shows(page, "#used text", "Gi");
  assert.equal(await page.locator("#used path").count(), 1);
  await page.goBack();
  await shows(page, "#used text", "guarantee 16");
});

test("the page fits a phone", async () => {
  const page = await twoTeams({ width: 360, height: 640 });
  await shows(page, "#figures td", "vision");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
});

test("a pod that never starts comes first, with its name as text", async () => {
  const page = await replay([node("alder", "east"), pod("</script><img src=x>", { cpu: 64 })], []);
  await shows(page, "h1.bad", "1 would wait for ever");
  await shows(page, ".cause", /default\/<\/script><img src=x>.*Insufficient cpu/);
});
