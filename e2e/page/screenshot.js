// Takes the picture in the manual: a cluster of 120 nodes loses a zone.
import { Browser, node, replica, ZONE } from "./simulate.js";

const apps = [
  ["catalog", 1],
  ["checkout", 2],
  ["search", 3],
  ["catalog", 1],
  ["render", 6],
  ["checkout", 2],
];
const objects = [];
let number = 0;
for (const [place, zone] of ["eu-1a", "eu-1b", "eu-1c"].entries()) {
  for (let index = 0; index < 40; index++) {
    const name = `node-${zone.at(-1)}${index}`;
    objects.push(node(name, zone, { cpu: 16, memory: "64Gi" }));
    for (let room = 8 + ((index * 7 + place * 5) % 9); room >= apps[number % apps.length][1]; number++) {
      const [app, cpu] = apps[number % apps.length];
      objects.push(replica(app, number.toString(36), name, { cpu, memory: `${cpu * 2}Gi` }));
      room -= cpu;
    }
  }
}

const browser = await Browser.start();
try {
  const page = await browser.open(objects, ["--outage", `${ZONE}=eu-1c`], { width: 1200, height: 600 });
  await page.screenshot({ path: process.argv[2], fullPage: true });
} finally {
  await browser.stop();
}
