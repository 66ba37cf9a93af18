// Asks the server for the cluster's state every two seconds, and draws it.

import {
  counted, element, formatBytes, formatCount, formatTime, heatColour, heatScale, refreshTip, serverColour, styled, withTip,
} from "./draw.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 10_000;
const KEY_LABELS = 10;
const STATE_TONES = { live: "good", dead: "bad" };

const byId = (id) => document.getElementById(id);
const fill = (id, children) => byId(id).replaceChildren(...children);
const traffic = ({ reads, writes }) => reads + writes;
const highest = (numbers) => numbers.reduce((high, number) => Math.max(high, number), 1);

// Kept in the address, so that a reload or a link shows the same view.
const choice = new URLSearchParams(location.hash.slice(1));
let paused = false;
let latestRequest = 0;
let timer;

function choose(name, value) {
  choice.set(name, value);
  history.replaceState(null, "", `#${choice}`);
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const state = await fetchState();
  if (request !== latestRequest) return;
  if (!paused) timer = setTimeout(refresh, state.time || state.failure ? REFRESH_MS : REFRESH_MS / 10);
  draw(state);
}

async function fetchState() {
  // Not relative to the document: fetch refuses an address that holds a password.
  const address = new URL(`console/state?${choice}`, location.origin + location.pathname);
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.ok ? await response.json() : { failure: await response.text() };
  } catch {
    return { failure: "this server does not answer" };
  }
}

function draw(state) {
  drawHealth(state);
  if (!state.time) return;
  const focusedTable = document.activeElement.dataset.table;
  document.querySelector("main").hidden = false;
  drawTotals(state);
  drawServers(state.servers);
  drawTables(state);
  drawHeat(state.heat);
  drawEvents(state.events);
  refreshTip();
  [...byId("tables").querySelectorAll("button")].find((button) => button.dataset.table === focusedTable)?.focus();
}

function drawHealth({ failure, time, version, ready, leadingMaster, masters, balancerPaused, notes = [] }) {
  if (!failure && !time) return;
  const [text, tone] = failure ? ["unreachable", "bad"] : ready ? ["ready", "good"] : ["not ready", "warn"];
  if (byId("health").textContent !== text) Object.assign(byId("health"), { textContent: text, className: `pill ${tone}` });
  document.querySelector("main").classList.toggle("stale", Boolean(failure));
  const warnings = balancerPaused ? ["The balancer is paused.", ...notes] : notes;
  fill("notes", failure
    ? [element("p", "note bad", `The cluster's state is unknown: ${failure}`)]
    : warnings.map((note) => element("p", "note warn", note)));
  if (!time) return;
  fill("masters", [masters.length > 1 ? `${leadingMaster} leads ${masters.length} masters` : `master ${leadingMaster}`]);
  fill("updated", [`version ${version} · as of ${formatTime(time)}`]);
}

function drawTotals({ servers, tableCount, totals }) {
  const up = servers.filter(({ state }) => state !== "suspect" && state !== "dead").length;
  fill("totals", [
    ["Servers up", `${up} of ${servers.length}`],
    ["Tables", formatCount(tableCount)],
    ["Regions", formatCount(totals.regions)],
    ["Data, one copy", formatBytes(totals.bytes)],
    ["Reads/s", formatCount(totals.reads)],
    ["Writes/s", formatCount(totals.writes)],
  ].map(([label, value]) => element("div", "", element("dt", "", label), element("dd", "", value))));
}

function drawServers(servers) {
  const meter = (server, field) => {
    const share = server[field] / highest(servers.map((other) => other[field]));
    const bar = element("div", "", styled(element("div"), { width: `${share * 100}%` }));
    const text = (field === "bytes" ? formatBytes : formatCount)(server[field]);
    return element("td", "", element("div", `meter ${field}`, element("span", "", text), bar));
  };
  const row = (server, index) => element("tr", "",
    element("td", "",
      styled(element("span", "dot"), { background: serverColour(index) }),
      server.address,
      element("span", "muted", [server.zone, server.rack].filter(Boolean).join(" / "))),
    element("td", "", element("span", `pill ${STATE_TONES[server.state] ?? "warn"}`, server.state)),
    ...["requests", "leaders", "regions", "bytes"].map((field) => meter(server, field)),
    element("td", server.diskFull ? "bad" : "", server.diskFull ? "full" : server.diskFree ? formatBytes(server.diskFree) : "–"));
  const none = element("tr", "", element("td", "empty", "No region server has joined yet."));
  fill("servers", servers.length ? servers.map(row) : [none]);
}

function rangeLines({ start, end }) {
  const key = (text, open) => (text ? element("span", "key", text) : open);
  return [["From", key(start, "the first key")], ["Up to", key(end, "the end")]];
}

function describeBlock({ id, range, totals, leader, replicas, hotRow }) {
  return [
    id ? ["Region", String(id)] : ["Regions", formatCount(totals.regions)],
    ...rangeLines(range),
    ["Size", formatBytes(totals.bytes)],
    ["Traffic", `${formatCount(totals.reads)} reads/s, ${formatCount(totals.writes)} writes/s`],
    ...(id ? [["Leader", leader ?? "none"], ["Replicas", replicas.join(", ")]] : []),
    ...(hotRow ? [["Hot row", element("span", "key", hotRow)]] : []),
  ];
}

function drawTables({ tables, tableCount, unlistedTables, servers, heat }) {
  const peak = highest(tables.flatMap(({ blocks }) => blocks.map(({ totals }) => traffic(totals))));
  const addresses = servers.map(({ address }) => address);
  const drawTable = ({ name, families, replicas, hashed, disabled, totals, blocks }) => {
    // An empty region keeps a sliver, so that it can be seen and pointed at.
    const least = Math.max(1, totals.bytes / blocks.length / 8);
    const drawBlock = (block) => {
      const body = styled(element("div"), { background: heatColour(traffic(block.totals), peak) });
      const leader = styled(element("div"), { background: serverColour(addresses.indexOf(block.leader)) });
      const region = styled(element("div", "region", body, leader), { flexGrow: Math.max(least, block.totals.bytes) / least });
      return withTip(region, () => describeBlock(block));
    };
    const button = element("button", "", name);
    Object.assign(button, { title: "Show in the heat map", ariaPressed: name === heat.table, onclick: () => choose("table", name) });
    button.dataset.table = name;
    const facts = [
      counted(totals.regions, "region"), formatBytes(totals.bytes), counted(replicas, "replica"),
      `${families.length === 1 ? "family" : "families"} ${families.join(", ")}`, hashed && "placed by hash", disabled && "disabled",
    ];
    return element("div", "table",
      element("div", "heading", button,
        element("span", "muted", facts.filter(Boolean).join(" · ")),
        element("span", "muted rate", `${formatCount(totals.reads)} reads/s · ${formatCount(totals.writes)} writes/s`)),
      element("div", blocks.length > 80 ? "strip dense" : "strip", ...blocks.map(drawBlock)));
  };
  const remark = !tableCount ? "No tables yet. Make one with: rangebase create TABLE FAMILY"
    : !tables.length ? "No table has such a name."
    : unlistedTables && `And ${counted(unlistedTables, "more table")}: find one by its name.`;
  fill("tables", [...tables.map(drawTable), ...(remark ? [element("div", "empty", remark)] : [])]);
  fill("table-scale", heatScale(peak));
}

function drawHeat(heat) {
  const { table, rows, columns } = heat ?? { table: "no table", rows: [], columns: [] };
  const canvas = byId("heat");
  const width = (canvas.width = Math.round(canvas.clientWidth * devicePixelRatio));
  const height = (canvas.height = Math.round(canvas.clientHeight * devicePixelRatio));
  const peak = highest(columns.flatMap(({ rates }) => rates));
  const context = canvas.getContext("2d");
  const x = (column) => Math.round((column * width) / columns.length);
  const y = (row) => Math.round((row * height) / rows.length);
  columns.forEach(({ rates }, column) => rates.forEach((rate, row) => {
    context.fillStyle = heatColour(rate, peak) || "transparent";
    context.fillRect(x(column), y(row), x(column + 1) - x(column), y(row + 1) - y(row));
  }));
  withTip(canvas, (pointer) => {
    const box = canvas.getBoundingClientRect();
    const column = columns[Math.floor(((pointer.x - box.left) / box.width) * columns.length)];
    const row = Math.floor(((pointer.y - box.top) / box.height) * rows.length);
    return column && rows[row] && [
      ["Time", formatTime(column.time)], ...rangeLines(rows[row]), ["Busiest region", `${formatCount(column.rates[row])} requests/s`],
    ];
  });

  const every = Math.ceil(rows.length / KEY_LABELS);
  const label = ({ start }, row) => styled(element("div", "key", start || "(first key)"), { top: `${(100 * row) / rows.length}%` });
  const ticks = new Set([0, 0.25, 0.5, 0.75, 1].map((share) => columns[Math.round(share * (columns.length - 1))]).filter(Boolean));
  fill("heat-keys", rows.map(label).filter((_, row) => row % every === 0));
  fill("heat-times", [...ticks].map(({ time }) => element("span", "", formatTime(time))));
  fill("heat-table", [table]);
  fill("heat-scale", heatScale(peak));
}

function drawEvents(events) {
  const drawEvent = ({ time, kind, table, region, detail, reason }) => element("li", "",
    element("span", "muted", formatTime(time)),
    element("span", "pill", kind),
    element("span", "", element("b", "", table), region ? ` region ${region}: ` : " ", detail),
    element("span", "muted reason", reason));
  fill("events", events.length ? events.map(drawEvent) : [element("li", "empty", "Nothing has happened yet.")]);
}

for (const name of ["search", "window"]) {
  if (choice.has(name)) byId(name).value = choice.get(name);
  byId(name).addEventListener("input", () => choose(name, byId(name).value));
}
byId("pause").addEventListener("click", ({ target }) => {
  paused = !paused;
  Object.assign(target, { textContent: paused ? "Resume" : "Pause", ariaPressed: paused });
  refresh();
});
refresh();
