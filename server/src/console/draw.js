// Elements, numbers, colours and the tooltip. Text enters the page only as text nodes, never as markup.

/** An element; children that are strings become text. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

export function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power && amount < 100 ? 1 : 0)} ${units[power]}`;
}

export function formatCount(count) {
  return count.toLocaleString("en", { maximumFractionDigits: count < 10 ? 1 : 0 });
}

export function counted(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatTime(ms) {
  const time = new Date(ms);
  return Date.now() - ms < 86_400_000 ? time.toLocaleTimeString("en-GB") : time.toLocaleString("sv");
}

const SERVER_COLOURS = ["#3b6fd4", "#1fa187", "#9b5de5", "#8a9a2b", "#22a7d0", "#d95fa8", "#8c6d4f", "#66738c"];

export function serverColour(index) {
  return index < 0 ? "transparent" : (SERVER_COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 55% 52%)`);
}

// From light to dark, so that the order also shows without colour vision.
const HEAT_STOPS = [[253, 236, 178], [250, 190, 88], [238, 115, 56], [198, 48, 66], [112, 22, 84]];

/** The square root keeps a little traffic visible beside a hot spot. No traffic has no colour. */
export function heatColour(rate, peak) {
  if (rate < 0.05) return "";
  const position = Math.sqrt(Math.min(1, rate / peak)) * (HEAT_STOPS.length - 1);
  const low = Math.min(HEAT_STOPS.length - 2, Math.floor(position));
  const mix = (channel, at) => Math.round(channel + (HEAT_STOPS[low + 1][at] - channel) * (position - low));
  return `rgb(${HEAT_STOPS[low].map(mix)})`;
}

export function heatScale(peak) {
  const stops = HEAT_STOPS.map((stop, at) => `rgb(${stop}) ${(at / (HEAT_STOPS.length - 1)) ** 2 * 100}%`);
  return ["0", styled(element("i"), { background: `linear-gradient(90deg, ${stops})` }), `${formatCount(peak)} requests/s`];
}

const tips = new WeakMap();
let pointer;

/** While the pointer is over `node`, shows the [label, value] pairs of `describe(pointer)`. */
export function withTip(node, describe) {
  tips.set(node, describe);
  return node;
}

/** Also called after each redraw, which replaces the node under a resting pointer. */
export function refreshTip() {
  const tip = document.getElementById("tip");
  let node = pointer && document.elementFromPoint(pointer.x, pointer.y);
  while (node && !tips.has(node)) node = node.parentElement;
  const lines = node && tips.get(node)(pointer);
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(...lines.flatMap(([label, value]) => [element("span", "muted", label), element("span", "", value)]));
  styled(tip, { left: "0", top: "0" });
  const place = (at, size, room) => `${Math.max(4, at + size + 24 > room ? at - size - 14 : at + 14)}px`;
  styled(tip, { left: place(pointer.x, tip.offsetWidth, innerWidth), top: place(pointer.y, tip.offsetHeight, innerHeight) });
}

for (const type of ["pointermove", "pointerdown", "pointerleave"]) {
  document.documentElement.addEventListener(type, (event) => {
    pointer = type === "pointerleave" ? undefined : { x: event.clientX, y: event.clientY };
    refreshTip();
  });
}
