// The page of a replay. The chosen resource and queue live in the URL's fragment. `replay_html.rs` writes the data.
// It runs after `common.js`.

const MARGIN = { left: 56, right: 8, top: 16, bottom: 22 };
const MOST_ROWS = 200;
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const TICKS = [1, 10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY];
const seconds = data.step * data.steps;

// The step that the reader points at, if any.
let cursor = null;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function choices() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const chart = data.charts.find((it) => it.resource === fragment.get("resource")) ?? data.charts[0];
  const queue = chart.queues.find((it) => it.name === fragment.get("queue"));
  return { chart, queue, shown: queue ? [queue] : chart.queues };
}

function choose(resource, queue) {
  location.hash = new URLSearchParams(queue ? { resource, queue } : { resource });
}

const amount = (chart, value) => value.toLocaleString("en", { maximumFractionDigits: 1 }) + chart.suffix;

// Such as "2d 3h": the time since the start, without the units that are 0.
function elapsed(time) {
  const parts = { d: time / DAY, h: (time % DAY) / HOUR, m: (time % HOUR) / MINUTE, s: time % MINUTE };
  const written = Object.entries(parts).filter(([, count]) => count >= 1);
  return written.map(([unit, count]) => Math.floor(count) + unit).join(" ") || "0";
}

// The least of 1, 2, 5, 10, 20 and so on that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

function axes(chart, { x, y, width, top }) {
  const shapes = [];
  const valueStep = roundStep(top / 5);
  for (let value = 0; value <= top; value += valueStep) {
    shapes.push(shape("line", { x1: x(0), x2: x(data.steps), y1: y(value), y2: y(value) }));
    shapes.push(shape("text", { x: x(0) - 6, y: y(value) + 4, "text-anchor": "end" }, amount(chart, value)));
  }
  const least = (seconds * 70) / width;
  const timeStep = TICKS.find((step) => step >= least) ?? roundStep(least / DAY) * DAY;
  for (let time = 0; time < seconds - least / 3; time += timeStep) {
    shapes.push(shape("text", { x: x(time / data.step), y: y(0) + 16, "text-anchor": "middle" }, elapsed(time)));
  }
  return shapes;
}

// Stacks the series `field` of the shown queues, under a dashed line for each of `levels`.
function draw(field, levels) {
  const { chart, shown } = choices();
  const svg = byId(field);
  let sums = new Array(data.steps).fill(0);
  const stacked = shown.map((queue) => {
    sums = sums.map((sum, step) => sum + queue[field][step]);
    return { sums, colour: `queue-${chart.queues.indexOf(queue)}` };
  });
  const top = Math.max(1, ...sums, ...levels.map(([, value]) => value));
  const width = svg.clientWidth - MARGIN.left - MARGIN.right;
  const height = svg.clientHeight - MARGIN.top - MARGIN.bottom;
  const x = (step) => MARGIN.left + (width * step) / data.steps;
  const y = (value) => MARGIN.top + height * (1 - value / top);

  // Each area reaches down to 0, so the highest is drawn first.
  const areas = stacked.reverse().map(({ sums, colour }) => {
    const outline = sums.map((sum, step) => `V${y(sum).toFixed(1)}H${x(step + 1).toFixed(1)}`).join("");
    return shape("path", { class: colour, d: `M${x(0)} ${y(0)}${outline}V${y(0)}Z` });
  });
  const lines = levels.flatMap(([name, value], index) => {
    const place = index === 0 ? { x: x(data.steps), "text-anchor": "end" } : { x: x(0) + 4 };
    return [
      shape("line", { class: "level", x1: x(0), x2: x(data.steps), y1: y(value), y2: y(value) }),
      shape("text", { class: "level", y: y(value) - 4, ...place }, `${name} ${amount(chart, value)}`),
    ];
  });
  if (cursor !== null) {
    lines.push(shape("line", { class: "cursor", x1: x(cursor + 0.5), x2: x(cursor + 0.5), y1: y(0), y2: y(top) }));
  }
  svg.replaceChildren(...axes(chart, { x, y, width, top }), ...areas, ...lines);
}

function moment() {
  if (cursor === null) return `Each step is the mean of ${elapsed(data.step)}. Point at one to read its figures.`;
  const { chart, shown } = choices();
  const time = cursor * data.step;
  const date = data.zero === null ? "" : ` (${new Date((data.zero + time) * 1000).toUTCString()})`;
  const figures = shown.map(({ name, used, waiting }) => {
    const waits = waiting[cursor] > 0 ? ` and waits for ${amount(chart, waiting[cursor])}` : "";
    return `${name} uses ${amount(chart, used[cursor])}${waits}`;
  });
  return `At ${elapsed(time)}${date}: ${figures.join("; ")}.`;
}

function render() {
  const { chart, queue } = choices();
  const levels = queue ? { guarantee: queue.guarantee, limit: queue.limit } : { capacity: chart.capacity };
  const given = Object.entries(levels).filter(([, value]) => value !== null);
  draw("used", given);
  draw("waiting", []);
  byId("moment").textContent = moment();
  byId("resource").value = chart.resource;
  for (const button of byId("queues").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.textContent === queue?.name);
  }
}

function pointAt(step) {
  cursor = Math.min(Math.max(Math.floor(step), 0), data.steps - 1);
  render();
}

function figures([headings, rows]) {
  const style = (column) => (headings[column].startsWith(">") ? "number" : "");
  const cells = (tag, texts) => texts.map((text, column) => element(tag, style(column), text));
  const names = headings.map((heading) => heading.replace(">", ""));
  const body = rows.slice(0, MOST_ROWS).map((row) => element("tr", "", ...cells("td", row)));
  const table = element("table", "", element("tr", "", ...cells("th", names)), ...body);
  if (rows.length <= MOST_ROWS) return [table];
  return [table, element("p", "quiet", `and ${rows.length - MOST_ROWS} more: see -o json`)];
}

byId("verdict").textContent = data.verdict;
byId("verdict").className = data.stuck ? "bad" : "";
byId("measure").textContent = data.measure;
for (const [pods, message] of data.causes) {
  byId("causes").append(element("div", "cause", element("p", "", pods), element("p", "quiet", message)));
}
byId("causes").append(...data.warnings.map((warning) => element("p", "warning", warning)));
byId("notes").append(...data.notes.map((note) => element("p", "", note)));
byId("figures").append(...data.tables.flatMap(figures));
byId("resource").append(...data.charts.map((chart) => new Option(chart.resource)));
byId("resource").addEventListener("change", (event) => choose(event.target.value, choices().queue?.name));
for (const [index, { name }] of data.charts[0].queues.entries()) {
  const button = element("button", `queue-${index}`, name);
  button.addEventListener("click", () => choose(choices().chart.resource, choices().queue?.name === name ? "" : name));
  byId("queues").append(element("li", "", button));
}
for (const svg of [byId("used"), byId("waiting")]) {
  svg.addEventListener("pointermove", (event) => {
    const { left, width } = svg.getBoundingClientRect();
    pointAt((data.steps * (event.clientX - left - MARGIN.left)) / (width - MARGIN.left - MARGIN.right));
  });
}
byId("used").addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move) pointAt(cursor === null ? 0 : cursor + move);
});
addEventListener("hashchange", render);
addEventListener("resize", render);
render();
