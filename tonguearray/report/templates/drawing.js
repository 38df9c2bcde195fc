// Drawing one slice: its image, any deviation, the outlines of its labels, and the sides' letters.

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// A canvas for each plane, all at one number of pixels to the millimetre.
function makeCanvases(row, planes) {
  const across = planes.reduce((sum, plane) => sum + plane.mm[0], 0);
  const scale = Math.min(920 / across, 480 / Math.max(...planes.map((plane) => plane.mm[1])));
  row.replaceChildren();
  return planes.map((plane) => {
    const figure = element(row, "figure");
    const [width, height] = plane.mm.map((mm) => 2 * Math.max(Math.round(mm * scale), 1));
    const canvas = element(figure, "canvas", { width, height, title: plane.name });
    canvas.style.width = `${width / 2}px`;
    element(figure, "figcaption", { textContent: `${plane.name}, ${plane.mm.map(Math.round).join(" × ")} mm` });
    return canvas;
  });
}

// Each of `shares` has a colour, and the share of each pixel that its label covers.
function drawSlice(canvas, plane, image, shares, deviation, heat) {
  const [columns, rows] = plane.size;
  const pixels = new ImageData(columns, rows);
  for (let n = 0; n < image.length; n++) {
    const cover = deviation ? 0.75 * Math.min(deviation[n] / 64, 1) : 0;
    for (let channel = 0; channel < 3; channel++) {
      pixels.data[4 * n + channel] = (1 - cover) * image[n] + (cover && cover * heat[deviation[n]][channel]);
    }
    pixels.data[4 * n + 3] = 255;
  }
  const small = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  small.getContext("2d").putImageData(pixels, 0, 0);
  const pen = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  const { width, height } = canvas;
  pen.drawImage(small, 0, 0, width, height);

  Object.assign(pen, { lineWidth: 3, lineCap: "round" });
  for (const { colour, share } of shares) {
    pen.strokeStyle = colour;
    pen.beginPath();
    traceOutline(softened(share, columns), columns, (x, y, first) =>
      pen[first ? "moveTo" : "lineTo"](((x + 0.5) * width) / columns, ((y + 0.5) * height) / rows));
    pen.stroke();
  }

  Object.assign(pen, { font: "24px sans-serif", textAlign: "center", textBaseline: "middle" });
  Object.assign(pen, { fillStyle: "white", strokeStyle: "black" });
  const places = [[18, height / 2], [width - 18, height / 2], [width / 2, 20], [width / 2, height - 18]];
  places.forEach((place, side) => {
    pen.strokeText(plane.sides[side], ...place);
    pen.fillText(plane.sides[side], ...place);
  });
}

// A light blur, which takes the pixels' staircase out of an outline.
function softened(share, columns) {
  const blur = (values, step) =>
    values.map((value, n) => 0.66 * value + 0.17 * ((values[n - step] ?? value) + (values[n + step] ?? value)));
  return blur(blur(share, 1), columns);
}

// Marching squares at one half.
function traceOutline(share, columns, visit) {
  const corners = [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]];
  for (let n = 0; n < share.length - columns; n++) {
    const x = n % columns, y = (n - x) / columns;
    if (x === columns - 1 || share[n] + share[n + 1] + share[n + columns] + share[n + columns + 1] < 0.5) continue;
    let first = true;
    for (let side = 0; side < 4; side++) {
      const [x0, y0] = corners[side], [x1, y1] = corners[side + 1];
      const from = share[n + x0 + y0 * columns], to = share[n + x1 + y1 * columns];
      if (from > 0.5 === to > 0.5) continue;
      const along = (0.5 - from) / (to - from);
      visit(x + x0 + along * (x1 - x0), y + y0 + along * (y1 - y0), first);
      first = !first;
    }
  }
}

// Gathers how much of each pixel each label of one layer covers.
class Shares {
  constructor(colours, size) {
    Object.assign(this, { colours, size, labels: new Map() });
  }

  add(label, pixel, weight) {
    if (!label) return;
    if (!this.labels.has(label)) {
      const colour = this.colours[(label - 1) % this.colours.length];
      this.labels.set(label, { colour, share: new Float32Array(this.size) });
    }
    this.labels.get(label).share[pixel] += weight;
  }
}
