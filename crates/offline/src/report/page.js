// The page of a simulation or a plan of moves. What the reader has chosen lives in the URL's fragment and nowhere else, so that links,
// Back and a reload all show the same thing. `html.rs` writes the data.
// It runs after `common.js`.

const MOST_CAUSES = 3;
const MOST_MATCHES = 100;
const MOST_ROWS = 200;
const MOST_PODS_OF_A_NODE = 1000;
// The percentages at which a node's colour changes. They lie closer together where a node is nearly full.
const STEPS = [0, 1, 25, 50, 75, 90, 100, 101];

const nodes = data.nodes.map((node) => ({ ...node, pods: [] }));
const nodesByName = new Map(nodes.map((node) => [node.name, node]));
const pods = data.pods.map(([name, fate, from, to, workload, requests, cause, nearest]) => {
  const text = (index) => data.texts[index];
  const pod = { name, fate, from: nodes[from], to: nodes[to], workload: text(workload), requests: text(requests) };
  for (const node of new Set([pod.from, pod.to])) node?.pods.push(pod);
  const words = `${name}\n${pod.workload}\n${text(cause) ?? ""}`.toLowerCase();
  return Object.assign(pod, { cause: text(cause), nearest: text(nearest), words });
});

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const andMore = (items, most) =>
  items.length > most ? [element("p", "quiet", `and ${items.length - most} more: search for them`)] : [];

const chosen = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";

function fragmentWith(changes) {
  const choices = { find: chosen("find"), colour: chosen("colour"), node: chosen("node"), ...changes };
  // An empty fragment would scroll to the top.
  return `#${new URLSearchParams(Object.entries(choices).filter(([, value]) => value)).toString() || "all"}`;
}

// A link that changes some choices, and keeps the others as they are when it is followed.
function link(text, changes) {
  const anchor = element("a", "", text);
  anchor.href = fragmentWith(changes);
  anchor.addEventListener("click", () => {
    anchor.href = fragmentWith(changes);
    if (changes.find) byId("search").scrollIntoView({ block: "center" });
  });
  return anchor;
}

const nodeLink = (node) => link(node.name, { node: node.name });
const findLink = (text) => link(text, { find: text, node: "" });

function table(headings, rows, most = MOST_ROWS) {
  const style = (column) => (typeof rows[0]?.[column] === "number" ? "number" : "");
  const cell = (value, column) => {
    const isBad = headings[column] === "Pending" && value > 0;
    return element("td", `${style(column)} ${isBad ? "bad" : ""}`, ...[value].flat());
  };
  const head = element("tr", "", ...headings.map((heading, column) => element("th", style(column), heading)));
  const body = rows.slice(0, most).map((row) => element("tr", "", ...row.map(cell)));
  return [element("table", "", head, ...body), ...andMore(rows, most)];
}

// What became of a pod, as the rest of a sentence that begins with its name.
function story({ fate, from, to, cause }, openNode) {
  const at = (words, node) => (node ? [words, node === openNode ? "this node" : nodeLink(node)] : []);
  switch (fate) {
    case "stays":
      return ["stays", ...at(" on ", to), cause ? `: ${cause}` : ""];
    case "placed":
      return from ? ["moves", ...at(" from ", from), ...at(" to ", to)] : ["is placed", ...at(" on ", to)];
    case "evicted":
      return [element("span", "bad", "is evicted"), ...at(" from ", from), ` for ${cause}`];
    case "pending":
      if (to) return [element("span", "bad", "is stuck"), ...at(" on ", to), `: ${cause}`];
      return [...at("leaves ", from), from ? " and " : "", element("span", "bad", "is pending"), `: ${cause}`];
    default:
      return ["is gone", ...at(" from ", from)];
  }
}

const nearMiss = (pod) => (pod.nearest ? [element("p", "quiet", `Nearest for ${pod.name} is ${pod.nearest}`)] : []);

function drawCause([cause, members]) {
  const workloads = [...Map.groupBy(members, (pod) => pod.workload)];
  const drawWorkload = ([workload, own]) => [
    element("p", "", findLink(workload), own.length > 1 ? `, ${count(own.length, "pod")}` : ""),
    ...nearMiss(own[0]),
  ];
  return element(
    "div",
    "cause",
    element("p", "", element("strong", "", `${count(members.length, "pod")} pending: `), cause),
    ...workloads.slice(0, MOST_CAUSES).flatMap(drawWorkload),
    ...(workloads.length > MOST_CAUSES ? [element("p", "", link("All of these pods", { find: cause }))] : []),
  );
}

function drawCauses() {
  const pending = pods.filter((pod) => pod.fate === "pending");
  const causes = [...Map.groupBy(pending, (pod) => pod.cause)].sort(([, a], [, b]) => b.length - a.length);
  const [first, rest] = [causes.slice(0, MOST_CAUSES), causes.slice(MOST_CAUSES)];
  byId("causes").append(...first.map(drawCause));
  if (rest.length > 0) {
    const summary = element("summary", "", count(rest.length, "more cause"));
    const drawn = rest.slice(0, MOST_ROWS).map(drawCause);
    byId("causes").append(element("details", "", summary, ...drawn, ...andMore(rest, MOST_ROWS)));
  }
  const evicted = pods.filter((pod) => pod.fate === "evicted");
  if (evicted.length > 0) {
    const heading = element("p", "", element("strong", "", `${count(evicted.length, "pod")} evicted`));
    const lines = evicted.slice(0, MOST_CAUSES).map((pod) => element("p", "", `${pod.name} `, ...story(pod)));
    byId("causes").append(element("div", "cause", heading, ...lines, ...andMore(evicted, MOST_CAUSES)));
  }
}

function drawTables() {
  const section = (title, headings, rows) =>
    rows.length > 0 ? [element("section", "", element("h2", "", title), ...table(headings, rows))] : [];
  const workloads = data.workloads.map(([name, ...counts]) => [findLink(name), ...counts]);
  const evicted = pods.filter((pod) => pod.fate === "evicted");
  const evictions = evicted.map((pod) => [pod.name, pod.from ? nodeLink(pod.from) : "", pod.cause]);
  const linked = (cell) => (nodesByName.has(cell) ? nodeLink(nodesByName.get(cell)) : cell);
  const further = ([title, headings, rows]) =>
    section(
      title,
      headings,
      rows.map((row) => row.map(linked)),
    );
  byId("tables").append(
    ...(data.tables ?? []).flatMap(further),
    ...section("Workloads", ["Workload", "Placed", "Pending", "Nodes"], workloads),
    ...section("Gangs", ["Gang", "Placed", "Pending", "Nodes"], data.gangs),
    ...section("Evicted", ["Pod", "From", "For"], evictions),
  );
}

function drawLegend() {
  const entry = (style, label) => element("li", "", element("span", `cell ${style}`), label);
  const range = (step, at) => {
    const last = STEPS[at + 1] - 1;
    if (step > 100) return "over";
    return last > step ? `${step}–${last}%` : `${step}%`;
  };
  const states = new Set(nodes.map((node) => node.state).filter(Boolean));
  byId("legend").append(
    ...STEPS.map((step, at) => entry(`from-${step}`, range(step, at))),
    entry("none", "has none"),
    ...[...states].map((state) => entry(`from-25 ${state}`, state)),
  );
}

// The map is one stop for the Tab key, since a cluster may have thousands of nodes.
function moveWithArrows(cells) {
  if (cells.length === 0) return;
  let current = cells[0];
  current.tabIndex = 0;
  byId("map").addEventListener("keydown", (event) => {
    const at = cells.indexOf(event.target.node?.afterCell);
    const targets = { ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1, Home: 0 };
    const next = cells[event.key === "End" ? cells.length - 1 : targets[event.key]];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    current.tabIndex = -1;
    current = next;
    current.tabIndex = 0;
    current.focus();
  });
}

function drawMap() {
  const map = byId("map");
  const sizes = [
    [2000, 8],
    [400, 12],
    [60, 18],
    [-1, 28],
  ];
  const [, size] = sizes.find(([least]) => nodes.length > least);
  map.style.cssText = `--size: ${size}px; --gap: ${Math.ceil(size / 9)}px`;
  map.append(...["Zone", "Before", "After"].map((heading) => element("span", "quiet", heading)));
  const zones = Map.groupBy(nodes, (node) => node.zone);
  const afterCells = [];
  for (const zone of [...zones.keys()].sort()) {
    const members = zones.get(zone);
    const [before, after] = [element("div", "nodes"), element("div", "nodes")];
    for (const node of members) {
      const cell = () => Object.assign(element("button", "cell"), { node, tabIndex: -1 });
      if (node.before) node.beforeCell = before.appendChild(cell());
      node.afterCell = after.appendChild(cell());
      afterCells.push(node.afterCell);
    }
    const label = element("div", "zone", zone || "(no zone)", element("p", "quiet", count(members.length, "node")));
    map.append(label, before, after);
  }
  moveWithArrows(afterCells);
  map.addEventListener("click", ({ target }) => {
    if (target.node) location.hash = fragmentWith({ node: target.node.name });
  });
}

// How full a node is of the resource at this index, or else of its fullest. Null if it has none.
function fullness(use, resource) {
  const parts = use?.flatMap((part, at) => (part && (resource < 0 || at === resource) ? [[part[0], at]] : [])) ?? [];
  if (parts.length === 0) return null;
  const [percent, at] = parts.reduce((fullest, part) => (part[0] > fullest[0] ? part : fullest));
  return { percent, resource: data.resources[at] };
}

function paintMap(resource, lit) {
  for (const node of nodes) {
    for (const [cell, use, when, state] of [
      [node.beforeCell, node.before, "before", ""],
      [node.afterCell, node.after, "after", node.state],
    ]) {
      if (!cell) continue;
      const full = fullness(use, resource);
      const shade = full ? `from-${STEPS.findLast((step) => step <= full.percent)}` : "none";
      cell.className = `cell ${shade} ${state} ${lit && !lit.has(node) ? "dim" : ""}`;
      const facts = [state, full && `${full.percent}% of its ${full.resource}`].filter(Boolean);
      cell.title = [`${node.name} ${when}`, ...facts].join(", ");
    }
  }
}

// Lists what matches in words, and returns the nodes to leave lit, or null for all.
function listMatches(text) {
  const wanted = text.trim().toLowerCase();
  const foundPods = wanted ? pods.filter((pod) => pod.words.includes(wanted)) : [];
  const isWanted = (node) => `${node.name}\n${node.zone}`.toLowerCase().includes(wanted);
  const foundNodes = wanted ? nodes.filter(isWanted) : [];
  const nodeItem = (node) => {
    const held = count(node.pods.filter((pod) => pod.to === node).length, "pod");
    return element("li", "", "Node ", nodeLink(node), node.state ? `, ${node.state},` : "", ` has ${held}`);
  };
  const podItem = (pod) => element("li", "", `${pod.name} `, ...story(pod), ...nearMiss(pod));
  const items = [...foundNodes.slice(0, MOST_MATCHES).map(nodeItem), ...foundPods.slice(0, MOST_MATCHES).map(podItem)];
  byId("matches").replaceChildren(...items);
  const total = `${count(foundNodes.length, "node")} and ${count(foundPods.length, "pod")} match`;
  const cut = items.length < foundNodes.length + foundPods.length ? `; ${items.length} are listed` : "";
  byId("found").textContent = wanted ? total + cut : "";
  return wanted ? new Set([...foundNodes, ...foundPods.flatMap((pod) => [pod.from, pod.to])]) : null;
}

function showNode(node) {
  const dialog = byId("node");
  if (!node) return dialog.close();
  const amount = (part) => (part ? `${part[0]}%, ${part[1]}` : "");
  const resources = data.resources
    .map((name, at) => [name, amount(node.before?.[at]), amount(node.after?.[at])])
    .filter(([, before, after]) => before || after);
  const nameCell = (pod) => [pod.name, element("p", "quiet", pod.requests)];
  const podRows = node.pods.map((pod) => [nameCell(pod), story(pod, node)]);
  byId("node-name").textContent = node.name;
  byId("node-details").replaceChildren(
    element("p", "quiet", [node.zone, node.state].filter(Boolean).join(", ")),
    ...table(["Resource", "Before", "After"], resources),
    element("h2", "", podRows.length > 0 ? "Pods" : "No pods"),
    ...(podRows.length > 0 ? table(["Pod and its requests", "What happens"], podRows, MOST_PODS_OF_A_NODE) : []),
  );
  if (!dialog.open) dialog.showModal();
  // The link that led here from another node is gone, and the focus with it.
  if (!dialog.contains(document.activeElement)) dialog.querySelector("button").focus();
}

let shownSearch = null;
let litNodes = null;

function show() {
  const resource = data.resources.indexOf(chosen("colour"));
  byId("colour").selectedIndex = resource + 1;
  // The list is kept while a node is open, so that the focus can return to the link that opened it.
  if (shownSearch !== chosen("find")) {
    shownSearch = chosen("find");
    litNodes = listMatches(shownSearch);
  }
  if (byId("search").value !== shownSearch) byId("search").value = shownSearch;
  paintMap(resource, litNodes);
  showNode(nodesByName.get(chosen("node")));
}

byId("question").textContent = data.question;
byId("verdict").textContent = data.verdict;
byId("verdict").className = data.tone;
byId("warnings").append(...data.warnings.map((text) => element("p", "warning", `Warning: ${text}`)));
byId("notes").append(...data.notes.map((text) => element("p", "", `Note: ${text}`)));
byId("colour").append(new Option("the fullest resource", ""), ...data.resources.map((name) => new Option(name)));
drawCauses();
drawLegend();
drawMap();
drawTables();
show();

addEventListener("hashchange", show);
addEventListener("pageshow", show);
byId("search").addEventListener("input", ({ target }) => location.replace(fragmentWith({ find: target.value })));
byId("colour").addEventListener("change", ({ target }) => {
  location.hash = fragmentWith({ colour: target.value });
});
byId("node").addEventListener("close", () => {
  if (chosen("node") && !byId("node").open) location.hash = fragmentWith({ node: "" });
});
