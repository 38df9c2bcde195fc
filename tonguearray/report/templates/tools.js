// Small helpers for making elements, drawing and saving. Text is only ever set as text, never as markup.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const signed = (value) => `${value < 0 ? "−" : value > 0 ? "+" : ""}${Math.abs(value).toFixed(1)}`;
const FONT = "12px system-ui, sans-serif";

// The reader's choices last through a reload of this very page, in this tab alone.
const PLACE = `${location.pathname} ${document.body.textContent.length}`, choices = {};
try {
  Object.assign(choices, JSON.parse(sessionStorage.getItem(PLACE)));
  addEventListener("pagehide", () => sessionStorage.setItem(PLACE, JSON.stringify({ ...choices, scrollY })));
} catch {} // a browser may forbid storage, and the page then opens afresh

function remembered(name, initial) {
  return (choices[name] ??= initial);
}

function element(parent, tag, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  return parent ? parent.appendChild(made) : made;
}

function button(parent, text, onclick, name) {
  const made = element(parent, "button", { type: "button", textContent: text, onclick });
  if (name) made.setAttribute("aria-label", (made.title = name));
  return made;
}

// A control after its name, which also names it for screen readers.
function labelled(parent, name, tag, properties) {
  const label = element(parent, "label");
  element(label, "span", { textContent: name });
  const control = element(label, tag, properties);
  control.setAttribute("aria-label", name);
  return control;
}

// A menu of [value, text] pairs. It is left out if it offers no choice.
function menu(parent, name, choices, chosen, onchange) {
  const select = labelled(choices.length > 1 ? parent : null, name, "select");
  for (const [, text] of choices) element(select, "option", { textContent: text });
  select.selectedIndex = Math.max(choices.findIndex(([value]) => value === chosen), 0);
  select.onchange = () => onchange(choices[select.selectedIndex][0]);
  return select;
}

function search(parent, name, value, onchange) {
  const input = labelled(parent, name, "input", { type: "search", value });
  input.oninput = () => onchange(input.value);
}

// Whether each of the typed words is found in one of the texts, in any letter case.
function matches(texts, typed) {
  const folded = (text) => text.normalize().toLowerCase(), all = folded(texts.join("\n"));
  return folded(typed).split(/\s+/).every((word) => all.includes(word));
}

function checkbox(parent, name, checked, onchange) {
  const box = labelled(parent, name, "input", { type: "checkbox", checked });
  box.onchange = () => onchange(box.checked);
  box.parentNode.prepend(box);
}

// A slider with a readout. Returns a function that moves both.
function slider(parent, name, limits, onchange) {
  const input = labelled(parent, name, "input", { type: "range", ...limits });
  const readout = element(input.parentNode, "span", { className: "readout" });
  input.parentNode.className = "slider";
  input.oninput = () => onchange(input.valueAsNumber);
  return (value, text) => {
    input.value = value;
    input.setAttribute("aria-valuetext", (readout.textContent = text));
  };
}

// The position of the rising value that is nearest to `wanted`, from `start` up to `stop`.
function nearest(values, wanted, start = 0, stop = values.length) {
  let low = start, high = stop - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (values[middle] < wanted) low = middle;
    else high = middle;
  }
  return wanted - values[low] <= values[high] - wanted ? low : high;
}

// Round numbers between two limits, about `count` of them.
function ticks(low, high, count) {
  const rough = (high - low) / Math.max(count, 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power, first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => +((first + n) * step).toPrecision(12));
}

// Canvases have two pixels to each of the page's, so that they stay sharp in print and on fine screens.
function sized(canvas, width, height) {
  Object.assign(canvas, { width: 2 * Math.max(Math.round(width), 1), height: 2 * Math.max(Math.round(height), 1) });
  canvas.style.width = `${canvas.width / 2}px`;
  return canvas;
}

function cleared(canvas, colour) {
  const pen = canvas.getContext("2d"), width = canvas.width / 2, height = canvas.height / 2;
  pen.setTransform(2, 0, 0, 2, 0, 0);
  Object.assign(pen, { fillStyle: colour, font: FONT, textBaseline: "middle", lineCap: "round", lineJoin: "round" });
  pen.fillRect(0, 0, width, height);
  return { pen, width, height };
}

// A line through [x, y] points, left open wherever one is missing.
function strokeLine(pen, points, colour, width, dashes = []) {
  pen.beginPath();
  let open = false;
  for (const [x, y] of points) {
    const known = Number.isFinite(x + y);
    if (known && !open) pen.moveTo(x, y);
    if (known) pen.lineTo(x + 1e-3, y); // a line of no length would not show a lone point
    open = known;
  }
  Object.assign(pen, { strokeStyle: colour === "currentColor" ? themed("ink") : colour, lineWidth: width }).setLineDash(dashes);
  pen.stroke();
  pen.setLineDash([]);
}

// A pale band between two edges, in a piece for each stretch where both are known.
function fillBand(pen, one, other, colour) {
  pen.beginPath();
  for (let start = 0, n = 0; n <= one.length; n++) {
    if (n < one.length && Number.isFinite(one[n][0] + one[n][1] + other[n][0] + other[n][1])) continue;
    const edge = [...one.slice(start, n), ...other.slice(start, n).reverse()];
    edge.forEach((point, k) => pen[k ? "lineTo" : "moveTo"](...point));
    start = n + 1;
  }
  Object.assign(pen, { fillStyle: colour, globalAlpha: 0.3 }).fill();
  pen.globalAlpha = 1;
}

function write(pen, text, x, y, colour, textAlign = "center") {
  Object.assign(pen, { fillStyle: colour, textAlign }).fillText(text, x, y);
}

function shortened(pen, text, width) {
  if (pen.measureText(text).width <= width) return text;
  const letters = [...text];
  while (letters.length > 1 && pen.measureText(`${letters.join("")}…`).width > width) letters.pop();
  return `${letters.join("")}…`;
}

function save(blob, words, suffix) {
  const name = [document.title, ...words].join(" ").replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "");
  const link = element(null, "a", { href: URL.createObjectURL(blob), download: `${name.slice(0, 120)}.${suffix}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
