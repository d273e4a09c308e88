"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ROWS = 200;
const arrivals = new Map(data.arrivals);

// Strings become text nodes, never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const someOf = (names, most) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

const nodes = new Map();
for (const when of ["before", "after"]) {
  for (const [name, zone, use] of data[when]) {
    if (!nodes.has(name)) {
      const words = [name, zone, ...(arrivals.get(name) ?? [])].join("\n").toLowerCase();
      nodes.set(name, { name, zone, words, cells: [element("i", ""), element("i", "")] });
    }
    nodes.get(name)[when] = use;
  }
}

function drawMap() {
  const size = nodes.size > 2000 ? 7 : nodes.size > 400 ? 11 : nodes.size > 60 ? 18 : 28;
  const map = byId("map");
  map.style.cssText = `--size: ${size}px; --gap: ${Math.ceil(size / 9)}px`;
  map.append(...["Zone", "Before", "After"].map((heading) => element("span", "quiet", heading)));
  const zones = Map.groupBy(nodes.values(), (node) => node.zone);
  for (const zone of [...zones.keys()].sort()) {
    const members = zones.get(zone);
    const sides = [element("div", "nodes"), element("div", "nodes")];
    for (const node of members) {
      node.cells.forEach((cell, side) => {
        cell.node = node;
        if (side === 1 || node.before) sides[side].append(cell);
      });
    }
    const label = element("div", "", zone || "(no zone)", element("p", "quiet", count(members.length, "node")));
    map.append(label, ...sides);
  }
}

function shade(use, resource) {
  const parts = (resource < 0 ? use : [use[resource]]).filter(Boolean);
  if (parts.length === 0) return "none";
  const percent = Math.max(...parts.map(([percent]) => percent));
  return percent > 100 ? "over" : `f${Math.ceil(percent / 20)}`;
}

function paintMap(wanted) {
  const resource = byId("resource").selectedIndex - 1;
  let shown = 0;
  for (const { words, before, after, cells } of nodes.values()) {
    const matches = words.includes(wanted);
    const dim = matches ? "" : " dim";
    shown += matches;
    if (before) cells[0].className = shade(before, resource) + dim;
    cells[1].className = (after ? shade(after, resource) : "removed") + (before ? "" : " added") + dim;
  }
  byId("shown").textContent = wanted ? `${shown} of ${nodes.size} match` : "";
}

function section(title, items, draw) {
  if (items.length === 0) return [];
  const more = items.length > ROWS ? [element("p", "quiet", `and ${items.length - ROWS} more: use the filter`)] : [];
  return [element("section", "", element("h2", "", title), ...draw(items.slice(0, ROWS)), ...more)];
}

function drawCause({ message, nearest, pods }) {
  return element(
    "div",
    "cause",
    element("p", "", element("strong", "", `${count(pods.length, "pod")}: `), message),
    ...(nearest ? [element("p", "", `Nearest is ${nearest}`)] : []),
    element("p", "quiet", someOf(pods, 8)),
  );
}

function drawTable(headings, rows) {
  const style = (column) => (typeof rows[0][column] === "number" ? "number" : "");
  const isBad = (value, column) => headings[column] === "Pending" && value > 0;
  const cell = (value, column) => element("td", style(column) + (isBad(value, column) ? " bad" : ""), value);
  const head = element("tr", "", ...headings.map((heading, column) => element("th", style(column), heading)));
  return [element("table", "", head, ...rows.map((row) => element("tr", "", ...row.map(cell))))];
}

function drawLists(wanted) {
  const matches = (text) => typeof text === "string" && text.toLowerCase().includes(wanted);
  const causes = data.causes
    .map((cause) => (matches(cause.message) ? cause : { ...cause, pods: cause.pods.filter(matches) }))
    .filter((cause) => cause.pods.length > 0);
  const table = (title, headings, rows) =>
    section(title, rows.filter((row) => row.some(matches)), (shown) => drawTable(headings, shown));
  byId("lists").replaceChildren(
    ...section("Pending, by cause", causes, (shown) => shown.map(drawCause)),
    ...table("Workloads", ["Workload", "Placed", "Pending", "Nodes"], data.workloads),
    ...table("Gangs", ["Gang", "Placed", "Pending", "Nodes"], data.gangs),
    ...table("Evicted", ["Pod", "From", "For"], data.evictions),
  );
}

function update() {
  const wanted = byId("filter").value.trim().toLowerCase();
  paintMap(wanted);
  drawLists(wanted);
}

function showTip({ target, clientX, clientY }) {
  const [tip, node] = [byId("tip"), target.node];
  tip.hidden = !node;
  if (!node) return;
  const isAfter = target === node.cells[1];
  const use = isAfter ? node.after : node.before;
  const amounts = use?.flatMap((part, at) => (part ? [`${data.resources[at]}: ${part[1]}`] : []));
  const pods = isAfter && arrivals.has(node.name) ? [`new: ${someOf(arrivals.get(node.name), 6)}`] : [];
  tip.textContent = [node.name, ...(amounts ?? ["removed"]), ...pods].join("\n");
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - 380))}px`;
  tip.style.top = `${Math.max(0, Math.min(clientY + 14, innerHeight - tip.offsetHeight))}px`;
}

byId("verdict").textContent = data.verdict;
byId("verdict").className = data.fits ? "fits" : "";
byId("warnings").append(...data.warnings.map((text) => element("p", "", `Warning: ${text}`)));
byId("notes").append(...data.notes.map((text) => element("p", "", `Note: ${text}`)));
byId("resource").append(...["the fullest resource", ...data.resources].map((name) => new Option(name)));
const swatches = (label, ...styles) => [...styles.map((style) => element("i", style)), element("span", "", label)];
byId("legend").append(
  ...swatches("empty to full", "f0", "f1", "f2", "f3", "f4", "f5"),
  ...swatches("over", "over"),
  ...swatches("added", "added"),
  ...swatches("removed", "removed"),
);
drawMap();
update();
byId("filter").addEventListener("input", update);
byId("resource").addEventListener("change", update);
document.addEventListener("pointerover", showTip);
