// The movie player and the mode sliders. Their data is described in viewers.py.

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function unpackLayers(holder) {
  await Promise.all(Object.keys(holder.data).map(async (name) => (holder.data[name] = await unpack(holder.data[name]))));
}

function chooser(controls, items, title) {
  const select = element(controls, "select", { title, hidden: items.length < 2 });
  for (const item of items) element(select, "option", { textContent: item.name });
  return select;
}

// The layers to outline, the mask last so that it lies on top.
function outlined(root, data) {
  return root.querySelector(".key input")?.checked ? ["muscles", "mask"].filter((name) => name in data) : [];
}

async function moviePlayer(root, { movies, colours, heat }) {
  await Promise.all(movies.flatMap((movie) => movie.planes.map(unpackLayers)));
  const controls = root.querySelector(".controls");
  const select = chooser(controls, movies, "subject");
  const play = element(controls, "button", { textContent: "Play" });
  const label = element(controls, "label");
  const slider = element(label, "input", { type: "range", title: "frame" });
  const caption = element(label, "output");
  const thinned = element(controls, "span");
  let movie, canvases, timer;

  function draw() {
    caption.textContent = movie.captions[slider.value];
    movie.planes.forEach((plane, number) => {
      const size = plane.size[0] * plane.size[1], start = slider.value * size;
      const frame = (name) => plane.data[name]?.subarray(start, start + size);
      const shares = outlined(root, plane.data).flatMap((name) => {
        const found = new Shares(colours[name], size);
        frame(name).forEach((value, pixel) => found.add(value, pixel, 1));
        return [...found.labels.values()];
      });
      drawSlice(canvases[number], plane, frame("image"), shares, frame("deviation"), heat);
    });
  }

  function advance() {
    slider.value = (slider.valueAsNumber + 1) % movie.captions.length;
    draw();
  }

  function run(playing) {
    clearInterval(timer);
    timer = playing && setInterval(advance, movie.step);
    play.textContent = playing ? "Pause" : "Play";
  }

  function choose() {
    movie = movies[select.selectedIndex];
    const count = movie.captions.length;
    canvases = makeCanvases(root.querySelector(".planes"), movie.planes);
    slider.max = count - 1;
    slider.value = movie.start;
    thinned.textContent = count < movie.length ? `${count} of ${movie.length} frames` : "";
    controls.style.display = count > 1 || movies.length > 1 || thinned.textContent ? "" : "none";
    run(timer);
    draw();
  }

  play.onclick = () => run(!timer);
  slider.oninput = () => run(false);
  select.oninput = choose;
  root.oninput = draw;
  choose();
}

// Fills `index` and `weight` with the eight voxels around a point. Past the edges, the edge's own.
function surround([nx, ny, nz], x, y, z, index, weight) {
  x = Math.min(Math.max(x, 0), nx - 1), y = Math.min(Math.max(y, 0), ny - 1), z = Math.min(Math.max(z, 0), nz - 1);
  const i = Math.floor(x), j = Math.floor(y), k = Math.floor(z);
  for (let corner = 0; corner < 8; corner++) {
    const a = corner & 1, b = (corner >> 1) & 1, c = corner >> 2;
    index[corner] = Math.min(i + a, nx - 1) + nx * (Math.min(j + b, ny - 1) + ny * Math.min(k + c, nz - 1));
    weight[corner] = (a ? x - i : 1 - x + i) * (b ? y - j : 1 - y + j) * (c ? z - k : 1 - z + k);
  }
}

function times(row, x, y, z) {
  return row[0] * x + row[1] * y + row[2] * z + row[3];
}

// The sum of the modes takes tissue p to p + field(p), so each pixel q shows the p that lands on it.
function deformedSlice(model, frame, plane, field, layers) {
  const [columns, rows] = plane.size, count = field.length / 3, [toX, toY, toZ] = model.toNodes;
  const image = new Float32Array(columns * rows), index = new Int32Array(8), weight = new Float32Array(8);
  const found = layers.map((name) => new Shares(model.colours[name], image.length));
  let dx, dy, dz;
  for (let pixel = 0; pixel < image.length; pixel++) {
    const column = pixel % columns, row = (pixel - column) / columns;
    const [x, y, z] = [0, 1, 2].map((axis) => times(plane.toVoxels[axis], column, row, 0));
    if (!column) dx = dy = dz = 0; // otherwise start from the neighbour's answer
    for (let turn = 0; turn < 40; turn++) {
      const px = x + dx, py = y + dy, pz = z + dz;
      surround(model.nodes, times(toX, px, py, pz), times(toY, px, py, pz), times(toZ, px, py, pz), index, weight);
      let missX = dx, missY = dy, missZ = dz;
      for (let corner = 0; corner < 8; corner++) {
        missX += weight[corner] * field[index[corner]];
        missY += weight[corner] * field[index[corner] + count];
        missZ += weight[corner] * field[index[corner] + 2 * count];
      }
      const pace = turn < 8 ? 0.7 : 0.35; // long steps overshoot where tissue is stretched
      dx -= pace * missX, dy -= pace * missY, dz -= pace * missZ;
      if (Math.abs(missX) + Math.abs(missY) + Math.abs(missZ) < 0.03) break;
    }
    if ([x + dx, y + dy, z + dz].some((at, axis) => at < -0.5 || at > model.size[axis] - 0.5)) continue;
    surround(model.size, x + dx, y + dy, z + dz, index, weight);
    for (let corner = 0; corner < 8; corner++) {
      image[pixel] += weight[corner] * frame.data.image[index[corner]];
      layers.forEach((name, n) => found[n].add(frame.data[name][index[corner]], pixel, weight[corner]));
    }
  }
  return { image, shares: found.flatMap((layer) => [...layer.labels.values()]) };
}

async function modeSliders(root, model) {
  const unpackModes = async (frame) => (frame.modes = new Int8Array((await unpack(frame.modes)).buffer));
  await Promise.all(model.frames.flatMap((frame) => [unpackLayers(frame), unpackModes(frame)]));
  const controls = root.querySelector(".controls");
  const select = chooser(controls, model.frames, "frame");
  const reset = element(controls, "button", { textContent: "Mean" });
  const rows = element(controls, "div", { className: "sliders" });
  const sliders = model.names.map(() => {
    const label = element(rows, "label");
    return {
      name: element(label, "span"),
      input: element(label, "input", { type: "range", min: -3, max: 3, step: 0.1, value: 0 }),
      output: element(label, "output"),
    };
  });
  const canvases = makeCanvases(root.querySelector(".planes"), model.planes);

  function draw() {
    const frame = model.frames[select.selectedIndex];
    const field = new Float32Array(frame.modes.length / sliders.length);
    sliders.forEach(({ name, input, output }, mode) => {
      const score = input.valueAsNumber, gain = score * frame.units[mode], start = mode * field.length;
      name.textContent = model.names[mode] + (frame.shares[mode] ? ` (${frame.shares[mode]})` : "");
      output.textContent = `${score > 0 ? "+" : ""}${score.toFixed(1)} SD`;
      for (let n = 0; score && n < field.length; n++) field[n] += gain * frame.modes[start + n];
    });
    model.planes.forEach((plane, number) => {
      const { image, shares } = deformedSlice(model, frame, plane, field, outlined(root, frame.data));
      drawSlice(canvases[number], plane, image, shares);
    });
  }

  reset.onclick = () => {
    for (const { input } of sliders) input.value = 0;
    draw();
  };
  root.oninput = draw;
  draw();
}

for (const root of document.querySelectorAll(".viewer")) {
  const data = JSON.parse(root.querySelector("script").textContent);
  (data.type === "movie" ? moviePlayer : modeSliders)(root, data).then(() => root.classList.add("ready"));
}
