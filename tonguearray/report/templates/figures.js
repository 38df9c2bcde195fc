// What a reader can do with a figure: pick out one of its lines, and save it as it is shown.
// Each named line has an opacity of its own, in the SVG and the PDF alike. See `line_style` in style.py.

const FADED = "0.150000"; // as long as those opacities, since a PDF counts its bytes

function withHighlight(file, picked) {
  return file.replace(/(?<=opacity: |\/CA |\/ca )0\.99\d{3}1\b/g, (opacity) => (picked === null || +opacity === picked ? opacity : FADED));
}

document.querySelectorAll(".figure").forEach((figure, number) => {
  const svg = figure.querySelector("svg"), title = figure.closest("section").querySelector("h2").textContent;
  svg.setAttribute("role", "img");
  svg.setAttribute("aria-label", `Figure: ${title}`);
  const source = new XMLSerializer().serializeToString(svg), tools = element(figure, "div", { className: "controls" });
  const names = new Map(JSON.parse(figure.dataset.lines)), kept = remembered(`figure ${number}`, { picked: null });
  const lines = [...svg.querySelectorAll('[style*="opacity: 0.99"]')].filter(({ style }) => names.has(+style.strokeOpacity));
  for (const line of lines) line.appendChild(document.createElementNS(svg.namespaceURI, "title")).textContent = names.get(+line.style.strokeOpacity);
  const pick = (picked) => {
    kept.picked = picked;
    for (const line of lines) line.setAttribute("class", picked === null ? "" : +line.style.strokeOpacity === picked ? "picked" : "dimmed");
  };
  if (names.size > 1) menu(tools, "Highlight", [[null, "none"], ...names], kept.picked, pick);
  pick(kept.picked);
  const files = {
    svg: () => new Blob([withHighlight(source, kept.picked)], { type: "image/svg+xml" }),
    pdf: () => new Blob([bytesOf(withHighlight(atob(figure.dataset.pdf), kept.picked))], { type: "application/pdf" }),
  };
  for (const [suffix, file] of Object.entries(files)) {
    button(tools, `Save as ${suffix.toUpperCase()}`, () => save(file(), [title], suffix), `Save as ${suffix.toUpperCase()}: ${title}`);
  }
});
