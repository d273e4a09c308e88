// Makes clusters, has stowage write their pages, and opens those in Chromium.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export const ZONE = "topology.kubernetes.io/zone";

export const node = (name, zone, capacity = {}) => ({
  apiVersion: "v1",
  kind: "Node",
  metadata: { name, labels: { [ZONE]: zone } },
  status: { capacity: { cpu: 4, memory: "16Gi", pods: 110, ...capacity } },
});

export const pod = (name, requests, spec = {}) => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name },
  spec: { containers: [{ name: "main", image: "app:1", resources: { requests } }], ...spec },
});

// A running pod of the Deployment `app`, as a dump has it.
export function replica(app, suffix, nodeName, requests) {
  const made = pod(`${app}-6c9f-${suffix}`, requests, { nodeName });
  const owner = { apiVersion: "apps/v1", kind: "ReplicaSet", name: `${app}-6c9f`, uid: app, controller: true };
  const labels = { app, "pod-template-hash": "6c9f" };
  Object.assign(made.metadata, { uid: made.metadata.name, labels, ownerReferences: [owner] });
  return made;
}

function findChromium() {
  const paths = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const found = process.env.CHROMIUM ?? paths.find(existsSync);
  if (!found) throw new Error("chromium is not on the PATH: install it, or name a browser in CHROMIUM");
  return found;
}

export class Browser {
  static async start() {
    const started = new Browser();
    started.browser = await chromium.launch({ executablePath: findChromium() });
    started.folder = mkdtempSync(join(tmpdir(), "stowage-page-"));
    started.pages = 0;
    started.problems = [];
    return started;
  }

  // Opens the page of `stowage simulate`, or of another command. Its errors, and any request that it makes, go to `problems`.
  async open(objects, flags = [], viewport = { width: 1200, height: 800 }, name = "simulate") {
    const command = [name, "-f", "-", "-o", "html", ...flags];
    const options = { input: JSON.stringify(objects), stdio: "pipe", maxBuffer: 1 << 28 };
    const file = join(this.folder, `${this.pages++}.html`);
    writeFileSync(file, execFileSync(process.env.STOWAGE_BIN, command, options));
    const page = await this.browser.newPage({ viewport });
    page.on("pageerror", (error) => this.problems.push(error.message));
    page.on("console", (message) => this.problems.push(message.text()));
    page.on("request", (request) => request.isNavigationRequest() || this.problems.push(request.url()));
    await page.goto(pathToFileURL(file).href);
    return page;
  }

  async stop() {
    await this.browser.close();
    rmSync(this.folder, { recursive: true });
  }
}
