// Drawing the layers of one slice. A voxel is [back, down, left], and a cut is one plane of a layer.

const PLANES = [
  { name: "sagittal", across: 0, down: 1, normal: 2, sides: "APSI" },
  { name: "coronal", across: 2, down: 1, normal: 0, sides: "RLSI" },
  { name: "axial", across: 2, down: 0, normal: 1, sides: "RLAP" },
];

// One slice of a layer, from the nearest frame that the page holds. `step` is the voxels to a pixel.
function cutOf(layer, wholeSize, plane, slice, frame) {
  const starting = layer.planes.length > 0 && slice === layer.home[plane.normal];
  const step = starting ? 1 : layer.step, size = wholeSize.map((count) => Math.ceil(count / step));
  if (starting) size[plane.normal] = 1;
  const [data, frames] = starting ? [layer.planes[plane.normal], layer.planeFrames] : [layer.volumes, layer.volumeFrames];
  const held = nearest(frames, frame), strides = [1, size[0], size[0] * size[1]];
  const first = held * strides[2] * size[2] + strides[plane.normal] * Math.min(Math.round(slice / step), size[plane.normal] - 1);
  const columns = size[plane.across], rows = size[plane.down], values = new Uint8Array(columns * rows);
  for (let row = 0, n = 0; row < rows; row++) {
    const start = first + row * strides[plane.down];
    for (let column = 0; column < columns; column++) values[n++] = data[start + column * strides[plane.across]];
  }
  return { values, columns, rows, step, frame: layer.still ? frame : frames[held] };
}

// `screen` has the pen, and the functions x and y from a voxel's number to the canvas.
function paintPixels({ pen, x, y }, { values, columns, rows, step }, colours) {
  const pixels = new ImageData(columns, rows), words = new Uint32Array(pixels.data.buffer);
  for (let n = 0; n < values.length; n++) words[n] = colours[values[n]];
  const small = element(null, "canvas", { width: columns, height: rows }), edge = -step / 2;
  small.getContext("2d").putImageData(pixels, 0, 0);
  pen.drawImage(small, x(edge), y(edge), x(columns * step) - x(0), y(rows * step) - y(0));
}

const asWords = (colours) => new Uint32Array(Uint8Array.from(colours.flat()).buffer);

// Brightness bends the grey scale, so that black and white stay and no tissue is washed out.
function greys(brightness) {
  const levels = Array.from({ length: 256 }, (_, grey) => Math.round(255 * (grey / 255) ** 2 ** -brightness));
  return asWords(levels.map((grey) => [grey, grey, grey, 255]));
}

function colourWords(table, opacity = 175) {
  const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  return asWords([[0, 0, 0, 0], ...table.map((hex) => [...channels(hex), opacity])]);
}

// How much of each pixel each label covers. The outline of an image's edges has the one label "tissue".
function sharesOf(layer, { values }) {
  if (layer.edges) return new Map([[1, Float32Array.from(values, (grey) => 0.5 + (grey - layer.level) / 255)]]);
  const shares = new Map();
  values.forEach((label, pixel) => label && addShare(shares, label, pixel, 1, values.length));
  return shares;
}

function addShare(shares, label, pixel, weight, size) {
  if (!shares.has(label)) shares.set(label, new Float32Array(size));
  shares.get(label)[pixel] += weight;
}

function drawOutlines({ pen, x, y }, layer, cut) {
  for (const [label, share] of cut.shares ?? sharesOf(layer, cut)) {
    pen.beginPath();
    traceOutline(softened(share, cut.columns), cut.columns, (column, row, first) =>
      pen[first ? "moveTo" : "lineTo"](x(column * cut.step), y(row * cut.step)));
    if (layer.guide) Object.assign(pen, { strokeStyle: "#0009", lineWidth: 2.6 }).stroke();
    const strokeStyle = layer.colours[(label - 1) % layer.colours.length];
    Object.assign(pen, { strokeStyle, lineWidth: layer.guide ? 1.1 : 1.6 }).stroke();
  }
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

// Fills `index` and `weight` with the eight voxels around a point. Past the edges, the edge's own.
function surround([nx, ny, nz], x, y, z, index, weight) {
  x = clamp(x, 0, nx - 1), y = clamp(y, 0, ny - 1), z = clamp(z, 0, nz - 1);
  const i = Math.floor(x), j = Math.floor(y), k = Math.floor(z);
  for (let corner = 0; corner < 8; corner++) {
    const a = corner & 1, b = (corner >> 1) & 1, c = corner >> 2;
    index[corner] = Math.min(i + a, nx - 1) + nx * (Math.min(j + b, ny - 1) + ny * Math.min(k + c, nz - 1));
    weight[corner] = (a ? x - i : 1 - x + i) * (b ? y - j : 1 - y + j) * (c ? z - k : 1 - z + k);
  }
}

// The steps of a field's `number`th frame or mode.
function partOf({ values, size }, number) {
  const length = 3 * size[0] * size[1] * size[2];
  return values.subarray(number * length, (number + 1) * length);
}

// Returns a function from a voxel to its step, in voxels. Where most nodes around are unknown, so is the step.
function stepper({ size, toNodes }, steps) {
  const count = steps.length / 3, index = new Int32Array(8), weight = new Float32Array(8);
  return (x, y, z) => {
    const onto = (row) => row[0] * x + row[1] * y + row[2] * z + row[3];
    surround(size, onto(toNodes[0]), onto(toNodes[1]), onto(toNodes[2]), index, weight);
    let a = 0, b = 0, c = 0, known = 0;
    for (let corner = 0; corner < 8; corner++) {
      const n = index[corner], share = weight[corner];
      if (Number.isNaN(steps[n])) continue;
      a += share * steps[n], b += share * steps[n + count], c += share * steps[n + 2 * count], known += share;
    }
    return known > 0.5 ? [a / known, b / known, c / known] : [NaN, NaN, NaN];
  };
}

function voxelOf(plane, column, row, slice) {
  const voxel = [];
  voxel[plane.across] = column, voxel[plane.down] = row, voxel[plane.normal] = slice;
  return voxel;
}

// Arrows for the part of each step that lies in the plane, wherever `inTissue` holds.
function drawArrows({ pen, x, y, width, height }, plane, slice, stepAt, gain, inTissue) {
  const gap = clamp(Math.max(width, height) / 22, 13, 22), perColumn = x(1) - x(0), perRow = y(1) - y(0);
  pen.beginPath();
  for (let top = gap / 2; top < height; top += gap) {
    for (let left = gap / 2; left < width; left += gap) {
      const column = (left - x(0)) / perColumn, row = (top - y(0)) / perRow;
      if (!inTissue(column, row)) continue;
      const step = stepAt(...voxelOf(plane, column, row, slice));
      const across = gain * step[plane.across] * perColumn, down = gain * step[plane.down] * perRow;
      const length = Math.hypot(across, down), head = Math.min(4, length / 2) / length;
      if (!(length > 2.5)) continue;
      pen.moveTo(left, top);
      pen.lineTo(left + across, top + down);
      for (const side of [-0.6, 0.6]) {
        pen.moveTo(left + across, top + down);
        pen.lineTo(left + across - head * (across + side * down), top + down - head * (down - side * across));
      }
    }
  }
  Object.assign(pen, { strokeStyle: "#000a", lineWidth: 2.8 }).stroke();
  Object.assign(pen, { strokeStyle: ARROWS, lineWidth: 1.3 }).stroke();
}

const ARROWS = "#5EEAD4", GRID = "#FFD21F";

// Straight lines of the first frame, `gaps` voxels apart, carried along with the tissue.
function drawGrid({ pen, x, y }, plane, slice, stepAt, size, gaps) {
  for (const [along, between] of [[plane.across, plane.down], [plane.down, plane.across]]) {
    for (let at = gaps[between] / 2; at < size[between]; at += gaps[between]) {
      const points = Array.from({ length: size[along] }, (_, n) => {
        const voxel = [slice, slice, slice];
        voxel[along] = n, voxel[between] = at;
        const step = stepAt(...voxel);
        return [x(voxel[plane.across] + step[plane.across]), y(voxel[plane.down] + step[plane.down])];
      });
      strokeLine(pen, points, GRID, 1.2);
    }
  }
}
