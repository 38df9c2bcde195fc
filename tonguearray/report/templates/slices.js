// The scene of a volume: up to three planes, each with a slider through its slices. See viewer/slices.py.
//
// A scene adds its controls, lays out its panels, draws a frame, and gives its key and its state in words.
// `kept` holds the reader's choices, so that they last when another speaker is chosen.

const RING = 10; // pixels

class Slices {
  constructor(spec, viewer) {
    Object.assign(this, spec, { viewer, kept: viewer.kept });
    const withArea = PLANES.filter((plane) => this.size[plane.across] > 1 && this.size[plane.down] > 1);
    this.planes = withArea.length ? withArea : PLANES.slice(0, 1);
    this.layers = this.rows.flatMap((row) => row.layers);
    this.kept.moved ??= [0, 0, 0];
    this.kept.outlines ??= true;
    this.kept.zoom ??= 1;
    this.kept.panned ??= [0, 0, 0];
    this.kept.brightness ??= 0;
    this.kept.gain ??= this.withRole("arrows")[0]?.gain;
    this.kept.colour ??= this.withRole("colour")[0]?.name;
  }

  withRole(...roles) {
    return this.layers.filter((layer) => roles.includes(layer.role));
  }

  get at() {
    return this.home.map((slice, axis) => clamp(slice + this.kept.moved[axis], 0, this.size[axis] - 1));
  }

  // On a narrow screen, one plane is shown until the reader asks for all.
  get shown() {
    const name = this.kept.plane ?? (this.viewer.narrow ? this.planes[0].name : "all");
    return this.planes.some((plane) => plane.name === name) ? this.planes.filter((plane) => plane.name === name) : this.planes;
  }

  addControls({ choices, sliders, options }) {
    const { kept, viewer } = this, keep = (name) => (value) => viewer.keep(name, value);
    const planes = this.planes.map(({ name }) => [name, name]);
    this.planeMenu = menu(choices, "Plane", planes.length > 1 ? [["all", "all three"], ...planes] : [], "", keep("plane"));
    const colours = [...new Set(this.withRole("colour").map(({ name }) => name))].map((name) => [name, name]);
    menu(options, "Colour", [...colours, ["", "none"]], kept.colour, keep("colour"));
    if (this.withRole("arrows").length) {
      const gains = [[0, "none"], [1, "true length"], ...[2, 5, 10, 20].map((gain) => [gain, `${gain} times as long`])];
      menu(options, "Arrows", gains, kept.gain, keep("gain"));
    }
    menu(options, "Zoom", [1, 1.5, 2, 3].map((zoom) => [zoom, `× ${zoom}`]), kept.zoom, keep("zoom"));
    const brightness = labelled(options, "Brightness", "input", { type: "range", min: -2, max: 2, step: 0.1, value: kept.brightness });
    brightness.oninput = () => ((kept.brightness = brightness.valueAsNumber), viewer.draw());
    if (this.withRole("outline", "grid").length) checkbox(options, "Outlines", kept.outlines, keep("outlines"));
    this.sliderBox = element(sliders, "div", { className: "sliders" });
  }

  // Returns rows of panels, all at one number of pixels to the millimetre.
  layOut(width, height) {
    const { shown, size, spacing } = this, mm = (axis) => size[axis] * spacing[axis];
    this.planeMenu.value = shown.length > 1 ? "all three" : shown[0].name;
    this.sliderBox.replaceChildren();
    this.moveSliders = shown.filter(({ normal }) => size[normal] > 1).map(({ name, normal }) => {
      const title = `${name[0].toUpperCase()}${name.slice(1)} slice`;
      const move = slider(this.sliderBox, title, { min: 1, max: size[normal] }, (slice) => this.moveTo({ [normal]: slice - 1 }));
      return () => move(this.at[normal] + 1, `${this.at[normal] + 1} of ${size[normal]}`);
    });
    const panels = this.rows.map((row) => shown.map((plane) => ({ row, plane })));
    const lines = shown.length > 1 ? panels : [panels.flat()];
    const across = lines[0].reduce((sum, { plane }) => sum + mm(plane.across), 0);
    const tallest = Math.max(...shown.map((plane) => mm(plane.down)));
    const scale = Math.min((width - 8 * lines[0].length) / across, (height() / lines.length - 24) / tallest);
    return lines.map((line) => line.map((panel) => ({
      ...panel,
      width: scale * mm(panel.plane.across),
      height: scale * mm(panel.plane.down),
    })));
  }

  // The first voxel on the screen along an axis, and how many are shown.
  window(axis) {
    const count = this.size[axis] / this.kept.zoom;
    return [clamp(this.home[axis] + this.kept.panned[axis] - count / 2, -0.5, this.size[axis] - 0.5 - count), count];
  }

  // Pointing names a value, and a click moves the other planes. Once zoomed, dragging or the arrow keys pan.
  listen({ canvas, plane, row }) {
    const axes = [plane.across, plane.down], sides = () => [canvas.clientWidth, canvas.clientHeight], zoomed = this.kept.zoom > 1;
    const voxel = ({ offsetX, offsetY }) => [offsetX, offsetY].map((at, n) => this.window(axes[n])[0] + (at / sides()[n]) * this.window(axes[n])[1]);
    const pan = (steps) => {
      axes.forEach((axis, n) => (this.kept.panned[axis] = this.window(axis)[0] + this.window(axis)[1] / 2 - this.home[axis] + steps[n]));
      this.viewer.draw();
    };
    let held = null, start = null;
    Object.assign(canvas, zoomed ? { className: "movable", tabIndex: 0 } : {});
    canvas.onpointerdown = (event) => ((held = voxel((start = event))), canvas.setPointerCapture(event.pointerId));
    canvas.onpointermove = (event) => {
      if (event.buttons && held && zoomed) return pan(voxel(event).map((at, n) => held[n] - at));
      canvas.title = this.pointed = this.valueAt(row, plane, voxel(event), (RING * this.window(plane.across)[1]) / sides()[0]);
      this.viewer.state.textContent = this.viewer.describe().join(" · ");
    };
    canvas.onpointerleave = () => (this.pointed = "");
    canvas.onclick = (event) => {
      const [across, down] = voxel(event).map(Math.round), dragged = start && Math.hypot(event.x - start.x, event.y - start.y) > 4;
      if (!dragged && this.planes.length > 1) this.moveTo({ [plane.across]: across, [plane.down]: down });
    };
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
      if (step) event.preventDefault(), pan(step.map((way, n) => (way * this.window(axes[n])[1]) / 8));
    };
  }

  placesIn(plane) {
    return this.places.filter(([, at]) => Math.abs(at[plane.normal] - this.at[plane.normal]) <= 1);
  }

  // The exact value of a ring within `reach` voxels, or else that of the colour there.
  valueAt(row, plane, [across, down], reach) {
    const near = this.placesIn(plane).filter(([, at]) => Math.hypot(at[plane.across] - across, at[plane.down] - down) <= reach);
    const layer = row.layers.find((layer) => layer.role === "colour" && this.visible(layer));
    if (near.length || !layer) return near.map(([text]) => text).join("; ");
    const { values, columns, step } = this.cut(layer, plane, this.viewer.clip.frames[this.viewer.position]);
    const level = values[Math.round(down / step) * columns + clamp(Math.round(across / step), 0, columns - 1)];
    if (!level) return "";
    const along = ((level - 1) / (layer.table.length - 1)) * (layer.values.length - 1), below = Math.min(Math.floor(along), layer.values.length - 2);
    const value = layer.values[below] + (along - below) * (layer.values[below + 1] - layer.values[below]);
    return `${layer.name}: ${level === layer.table.length ? "at least" : level === 1 ? "at most" : "about"} ${+value.toPrecision(2)}`;
  }

  moveTo(slices) {
    for (const axis in slices) this.kept.moved[axis] = slices[axis] - this.home[axis];
    this.viewer.draw();
  }

  visible(layer) {
    const { outlines, colour, gain } = this.kept;
    return { image: true, outline: outlines, grid: outlines, colour: layer.name === colour, arrows: gain > 0 }[layer.role];
  }

  cut(layer, plane, frame) {
    return cutOf(layer, this.size, plane, this.at[plane.normal], frame);
  }

  steps(layer, frame) {
    return stepper(layer.field, partOf(layer.field, nearest(layer.frames, frame)));
  }

  // Draws a panel, and returns its caption.
  draw({ row, plane, canvas }, { frame }) {
    const screen = cleared(canvas, "#000"), slice = this.at[plane.normal];
    const onto = (axis, length, [first, count] = this.window(axis)) => (voxel) => ((voxel - first) * length) / count;
    Object.assign(screen, { x: onto(plane.across, screen.width), y: onto(plane.down, screen.height) });
    const image = this.cut(row.layers[0], plane, frame), frames = new Set([image.frame]);
    paintPixels(screen, image, greys(this.kept.brightness));
    const inTissue = (column, line) =>
      image.values[Math.round(line / image.step) * image.columns + Math.round(column / image.step)] > 0.7 * row.layers[0].level;
    for (const role of ["colour", "outline", "grid", "arrows"]) {
      for (const layer of row.layers.filter((layer) => layer.role === role && this.visible(layer))) {
        const cut = layer.field ? null : this.cut(layer, plane, image.frame);
        const stepAt = layer.field && this.steps(layer, image.frame);
        if (role === "colour") paintPixels(screen, cut, (layer.words ??= colourWords(layer.table)));
        if (role === "outline") drawOutlines(screen, layer, cut);
        if (role === "grid") drawGrid(screen, plane, slice, stepAt, this.size, this.spacing.map((mm) => layer.mm / mm));
        if (role === "arrows") drawArrows(screen, plane, slice, stepAt, this.kept.gain, inTissue);
        if (cut) frames.add(cut.frame);
      }
    }
    for (const [text, at] of this.placesIn(plane)) {
      screen.pen.beginPath();
      screen.pen.arc(screen.x(at[plane.across]), screen.y(at[plane.down]), RING, 0, 2 * Math.PI);
      Object.assign(screen.pen, { strokeStyle: this.ringColour(text), lineWidth: 2 }).stroke();
    }
    this.drawEdges(screen, plane);
    this.moveSliders.forEach((move) => move());
    const others = [...frames].filter((held) => held !== frame);
    const title = row.title && this.shown.length === 1 ? row.title : [row.title, plane.name].filter(Boolean).join(", ");
    return title + (others.length ? `: frame ${others.join(" and ")} is the nearest held` : "");
  }

  // The sides' letters, a scale bar, and marks where the other planes cut this one.
  drawEdges({ pen, x, y, width, height }, plane) {
    if (this.planes.length > 1) {
      const left = x(this.at[plane.across]), top = y(this.at[plane.down]);
      for (const edge of [0, 1]) {
        strokeLine(pen, [[left, edge * (height - 6)], [left, edge * (height - 6) + 6]], "#FF7F50", 2);
        strokeLine(pen, [[edge * (width - 6), top], [edge * (width - 6) + 6, top]], "#FF7F50", 2);
      }
    }
    const perMm = (x(1) - x(0)) / this.spacing[plane.across], bar = ticks(0, width / perMm, 9)[1];
    strokeLine(pen, [[8, height - 7], [8 + bar * perMm, height - 7]], "#fff", 2);
    const texts = [[14, height / 2], [width - 14, height / 2], [width / 2, 15], [width / 2, height - 14]];
    Object.assign(pen, { strokeStyle: "#000", lineWidth: 2.5 });
    for (const [text, left, top, textAlign] of [...texts.map((at, n) => [plane.sides[n], ...at, "center"]), [`${bar} mm`, 7, height - 17, "left"]]) {
      Object.assign(pen, { textAlign }).strokeText(text, left, top);
      write(pen, text, left, top, "#fff", textAlign);
    }
  }

  ringColour(wanted) {
    return ["#39FF88", "#FF8BF5"][this.places.findIndex(([text]) => text === wanted)];
  }

  // Entries are {colour, text}, or {table, ticks, text} for a scale of colours.
  key() {
    const times = this.kept.gain > 1 ? `, ${this.kept.gain} times as long` : "";
    return this.layers.filter((layer) => this.visible(layer)).flatMap((layer) => ({
      image: () => [],
      outline: () => layer.key.map(([colour, text]) => ({ colour, text })),
      colour: () => [{ table: layer.table, ticks: layer.ticks, text: layer.name }],
      arrows: () => [{ colour: ARROWS, text: layer.name + times }],
      grid: () => [{ colour: GRID, text: layer.name }],
    })[layer.role]()).concat(this.places.map(([text]) => ({ colour: this.ringColour(text), text: `ring, ${text}` })));
  }

  describe() {
    const cut = this.shown.filter(({ normal }) => this.size[normal] > 1);
    return cut.map(({ name, normal }) => `${name} slice ${this.at[normal] + 1} of ${this.size[normal]}`).concat(this.pointed || []);
  }
}
