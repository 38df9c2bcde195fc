// The one viewer: menus, a scene, the controls that play it, and a timeline. See viewer/clips.py for its data.

const SCENES = { slices: Slices, modes: Modes, shapes: Shapes };
const SPEEDS = [[1, "true speed"], [0.5, "half speed"], [0.25, "quarter speed"], [0.125, "eighth speed"]];
const MOST_CURVES = 3; // more are offered in a menu
const MOST_LISTED = 8; // more recordings can be searched

class Viewer {
  constructor(root, number) {
    const kept = remembered(`viewer ${number}`, { speed: 1, heard: true, clip: 0 });
    Object.assign(this, JSON.parse(root.querySelector("script").textContent), { root, kept });
    const part = (className, parent = root) => element(parent, "div", { className });
    this.main = part("main"); // what must fit on the screen together
    const top = part("controls", this.main);
    const names = withColumns(this.clips, (name, values) => [name, ...values]);
    menu(top, this.chooser, names.map((name, n) => [n, name]), kept.clip, (n) => this.open(n));
    this.places = { choices: part("group", top) };
    this.stage = part("stage", this.main);
    this.places.transport = part("controls", this.main);
    this.places.sliders = part("controls", this.main);
    this.timeline = new Timeline(this.main, (time) => this.seek(nearest(this.clip.times, time, this.recording.start, this.recording.stop)));
    this.state = element(root, "p", { className: "state" });
    this.finding = element(root, "p", { className: "finding" });
    this.keyBox = part("key");
    this.places.options = part("controls");
    this.notes = element(root, "p", { className: "note" });
    this.sound = new Sound(root);
    new ResizeObserver(() => this.clip && root.clientWidth !== this.width && requestAnimationFrame(() => this.layOut())).observe(root);
  }

  get narrow() {
    return this.root.clientWidth < 600;
  }

  async open(number) {
    this.root.classList.remove("ready");
    const clip = await opened(this.clips[(this.kept.clip = number)]);
    if (number !== this.kept.clip) return;
    clip.frames = clip.frames.map(Math.round);
    this.clip = clip;
    this.scene = clip.scene && new SCENES[clip.scene.type](clip.scene, this);
    this.curves = [...clip.curves, ...(this.scene?.curves ?? [])];
    this.choose(clip.recordings.find(({ name }) => name === this.kept.recording) ?? clip.recordings[0]);
    this.addControls();
    this.layOut();
    this.root.classList.add("ready");
  }

  // The frame stays, counted from the recording's start. At first it is the first that is marked.
  choose(recording) {
    const { frames, times, marks } = this.clip, { start, stop } = recording;
    Object.assign(this, { recording }).kept.recording = recording.name;
    this.marks = marks.map(({ name, frames: marked }) => {
      const at = Array.from(marked, (frame) => nearest(frames, frame, start, stop));
      return { name, at: at.filter((position, n) => frames[position] === marked[n]) };
    }).filter(({ at }) => at.length);
    this.kept.frame ??= this.clip.first ?? frames[this.marks[0]?.at[0] ?? start] - frames[start];
    this.position = nearest(frames, frames[start] + this.kept.frame, start, stop);
    this.sound.load(recording.sound, times[start]);
    this.rewind(times[this.position]);
  }

  addControls() {
    const { clip, places, kept } = this;
    for (const place of Object.values(places)) place.replaceChildren();
    this.addRecordings(places.choices);
    if (this.curves.length > MOST_CURVES) {
      menu(places.choices, "Curve", this.curves.filter(({ lines }) => lines).map(({ title }) => [title, title]), kept.curve, (title) => this.keep("curve", title));
    }
    this.transport = element(places.transport, "div", { className: "group" });
    this.scene?.addControls(places);
    if (clip.recordings.some(({ start, stop }) => stop - start > 1)) {
      menu(places.options, "Speed", SPEEDS, kept.speed, (speed) => this.keep("speed", speed));
    }
    if (clip.recordings.some(({ sound }) => sound)) checkbox(places.options, "Sound", kept.heard, (heard) => this.keep("heard", heard));
    this.spanBox = element(places.options, "div", { className: "group" });
    this.spanBox.onchange = () => this.spanBox.querySelector("select").focus();
    button(places.options, "Save view as PNG", () => saveView(this));
  }

  // A menu of the recordings by the study's own columns, which typed words narrow down.
  addRecordings(parent) {
    const { recordings } = this.clip, box = element(parent, "div", { className: "group" });
    const names = withColumns(recordings, (name, values) => [...values, name]), choices = recordings.map((each, n) => [each, names[n]]);
    const go = (recording) => (this.choose(recording), this.layOut());
    const offer = (words) => {
      const found = choices.filter(([{ name, columns }]) => matches([name, ...columns.map(([, value]) => value)], words));
      if (found.length && !found.some(([each]) => each === this.recording)) go(found[0][0]);
      box.replaceChildren();
      const select = menu(box, this.recordingChooser, found, this.recording, go);
      if (recordings.length > 1) box.append(found.length ? select.parentNode : "None has these words.");
    };
    if (recordings.length > MOST_LISTED) search(parent, "Find", "", offer);
    offer("");
  }

  addTransport() {
    const { transport, recording: { start, stop } } = this, step = (by) => () => this.seek(clamp(this.position + by, start, stop - 1));
    transport.replaceChildren();
    const moves = stop - start > 1, place = moves ? transport : null;
    button(place, "‹", step(-1), "Previous frame");
    this.playButton = button(moves || this.scene?.animate ? transport : null, "", () => this.play(!this.playing));
    this.playButton.className = "play";
    button(place, "›", step(1), "Next frame");
    this.moveSlider = slider(place, "Frame", { min: 0, max: stop - start - 1 }, (offset) => this.seek(start + offset));
    const { times } = this.clip, timed = moves && this.recording.timed;
    this.timeBox = labelled(timed ? transport : null, "Time (s)", "input", { type: "number", step: "any" });
    this.timeBox.onchange = () => Number.isFinite(this.timeBox.valueAsNumber) && this.seek(nearest(times, this.timeBox.valueAsNumber, start, stop));
    for (const { name, at } of moves ? this.marks : []) {
      button(transport, name.includes(" ") ? `Next frame ${name}` : `Next ${name} frame`, () => this.seek(at.find((mark) => mark > this.position) ?? at[0])).className = "marked";
    }
  }

  keep(name, value) {
    this.kept[name] = value;
    this.rewind(this.time);
    this.layOut();
  }

  layOut() {
    const { clip, recording, kept, main, stage } = this, width = main.clientWidth;
    this.width = this.root.clientWidth;
    if (this.laidOut !== recording || !this.transport.firstChild) this.addTransport();
    this.laidOut = recording;
    const chosen = this.curves.find(({ title }) => title === kept.curve) ?? this.curves.find(({ lines }) => lines);
    const curves = this.curves.length > MOST_CURVES ? [...new Set([...this.curves.filter(({ picture, always }) => picture || always), chosen])] : this.curves;
    this.shownCurves = curves;
    const seconds = kept.seconds ?? Timeline.fitting(recording, clip.times, width);
    this.timeline.show(clip, recording, curves, this.marks, width, seconds);
    const spans = [1, 2, 5, 10, 20].filter((span) => span < recording.end - clip.times[recording.start] && !this.timeline.canvas.hidden);
    this.spanBox.replaceChildren();
    menu(this.spanBox, "Timeline", [[WHOLE, "whole"], ...spans.map((span) => [span, `${span} s`])], seconds, (span) => this.keep("seconds", span));
    const room = () => clamp(innerHeight - (main.offsetHeight - stage.offsetHeight) - 48, 200, 620);
    const lines = this.scene?.layOut(width, room) ?? [];
    this.lines = lines;
    stage.replaceChildren(...lines.map((line) => {
      const row = element(null, "div");
      for (const panel of line) this.addPanel(row, panel);
      return row;
    }));
    const scales = curves.filter(({ picture }) => picture).map(({ picture }) => ({ ...picture, text: picture.name }));
    this.key = [...new Map([...(this.scene?.key() ?? []), ...scales].map((entry) => [entry.text + entry.colour, entry])).values()];
    this.keyBox.replaceChildren(...this.key.map(keyEntry));
    this.finding.textContent = clip.finding ?? "";
    this.notes.textContent = [this.pace(), ...clip.notes].filter(Boolean).join(" ");
    this.draw();
  }

  addPanel(row, panel) {
    const figure = element(row, "figure");
    const canvas = (panel.canvas = sized(element(figure, "canvas", { role: "img" }), panel.width, panel.height));
    panel.caption = element(figure, "figcaption");
    figure.style.width = canvas.style.width;
    this.scene.listen?.(panel);
  }

  pace() {
    const { start, stop, timed } = this.recording, { times } = this.clip, rate = (stop - start - 1) / (times[stop - 1] - times[start]);
    if (stop - start < 2 || this.clip.unit !== "frame") return "";
    if (!timed) return `These frames have no times, so "true speed" is ${Math.round(rate)} frames a second.`;
    const skips = rate > 62 ? " A screen skips some of them at true speed, so slow down or step to see each one." : "";
    return `${+rate.toPrecision(3)} frames a second.${skips}`;
  }

  draw() {
    const { clip: { frames, times }, recording, position } = this;
    for (const panel of this.lines.flat()) {
      panel.caption.textContent = this.scene.draw(panel, { frame: frames[position], position, times, recording });
      panel.canvas.setAttribute("aria-label", panel.caption.textContent || "The tongue from the side");
    }
    this.timeline.draw(times[position]);
    this.playButton.textContent = this.playing ? "Pause" : "Play";
    this.moveSlider(position - recording.start, this.moment());
    this.timeBox.value = times[position].toFixed(3);
    this.state.textContent = this.describe().join(" · ");
  }

  moment() {
    const { clip: { frames, times, unit }, position } = this, number = unit === "step" ? position - this.recording.start + 1 : frames[position];
    const time = this.recording.timed && `${times[position].toFixed(3)} s`;
    return [number, time, ...this.marks.filter(({ at }) => at.includes(position)).map(({ name }) => name)].filter((text) => text !== false).join(", ");
  }

  // All that the controls say, for a printout or a saved picture.
  describe() {
    const { clip, recording, position } = this, time = clip.times[position] + 1e-5;
    const labels = recording.tiers.flatMap(({ name, intervals }) =>
      intervals.filter(([start, end]) => start <= time && time < end).map(([, , label]) => `${name}: ${label}`));
    const frame = (clip.frames.length > 1 || recording.timed) && `${clip.unit} ${this.moment()}`;
    const values = this.shownCurves.filter(({ lines }) => lines?.[0].name !== undefined && Number.isFinite(lines[0].values[position]))
      .map(({ title, lines }) => `${title}: ${+lines[0].values[position].toPrecision(3)}`);
    const columns = [...clip.columns, ...recording.columns].map(([name, value]) => `${name}: ${value}`);
    return [clip.name, recording.name, frame, ...columns, ...labels, ...values, ...(this.scene?.describe() ?? [])].filter(Boolean);
  }

  seek(position) {
    this.position = position;
    this.play(false);
  }

  play(playing) {
    const { frames, times } = this.clip;
    if (playing) for (const other of viewers) if (other.playing) other.play(false);
    this.playing = playing;
    this.kept.frame = frames[this.position] - frames[this.recording.start];
    this.rewind(times[this.position]);
    cancelAnimationFrame(this.request);
    if (playing) this.request = requestAnimationFrame(() => this.tick());
    this.draw();
  }

  // Sets both clocks, the page's and the sound's.
  rewind(time) {
    Object.assign(this, { time, ticked: performance.now() });
    if (this.playing && this.kept.heard) this.sound.play(time, this.kept.speed);
    else this.sound.pause();
  }

  // The clock decides the frame, so the speed is true even if the screen cannot show every frame.
  tick() {
    const { clip: { frames, times }, recording: { start, stop, end } } = this, now = performance.now();
    this.request = requestAnimationFrame(() => this.tick());
    this.time = this.sound.time ?? this.time + ((now - this.ticked) * this.kept.speed) / 1000;
    this.ticked = now;
    if (this.scene?.animate) {
      this.scene.animate(this.time);
      return this.draw();
    }
    if (this.time >= end) this.rewind(times[start]);
    const position = nearest(times, this.time, start, stop);
    if (position === this.position) return;
    this.position = position;
    this.kept.frame = frames[position] - frames[start];
    this.draw();
  }
}

// Names for a menu, each with the first few of those columns that tell its entries apart.
function withColumns(entries, arrange) {
  const first = new Map(entries[0]?.columns), value = ({ columns }, wanted) => columns.find(([name]) => name === wanted)?.[1];
  const all = [...new Set(entries.flatMap(({ columns }) => columns.map(([name]) => name)))];
  const telling = all.filter((name) => !["label", "previous", "following", "parent"].includes(name) && entries.some((entry) => value(entry, name) !== first.get(name))).slice(0, 4);
  return entries.map((entry) => arrange(entry.name, telling.map((name) => value(entry, name))).filter(Boolean).join(" · "));
}

function keyEntry({ colour, text, table, ticks }) {
  const entry = element(null, "span", { textContent: text, className: table ? "scale" : "" });
  const swatch = element(entry, "i");
  swatch.style.background = table ? `linear-gradient(to right, ${table})` : colour;
  if (!table) entry.prepend(swatch);
  for (const [share, tick] of ticks ?? []) element(swatch, "small", { textContent: tick }).style.left = `${100 * share}%`;
  return entry;
}

// The panels, the timeline, the key and the state in words, as one picture.
function saveView(viewer) {
  const width = viewer.main.clientWidth + 16, ink = themed("ink"), scales = viewer.key.filter(({ table }) => table);
  const canvas = sized(element(null, "canvas"), width, 2000), { pen } = cleared(canvas, themed("paper"));
  const place = (source, left, top) => pen.drawImage(source, left, top, source.width / 2, source.height / 2);
  let top = 8;
  for (const line of viewer.lines) {
    const tallest = Math.max(...line.map(({ height }) => height));
    let left = (width - line.reduce((sum, panel) => sum + panel.width + 8, -8)) / 2;
    for (const panel of line) {
      place(panel.canvas, left, top + (tallest - panel.height) / 2);
      write(pen, shortened(pen, panel.caption.textContent, panel.width), left + panel.width / 2, top + tallest + 11, ink);
      left += panel.width + 8;
    }
    top += tallest + 24;
  }
  if (!viewer.timeline.canvas.hidden) place(viewer.timeline.canvas, 8, top), (top += viewer.timeline.height);
  for (const { table, ticks, text } of scales) {
    write(pen, text, 8, top + 10, ink, "left");
    table.forEach((fillStyle, n) => Object.assign(pen, { fillStyle }).fillRect(28 + (240 * n) / table.length, top + 20, 5, 10));
    for (const [share, tick] of ticks) write(pen, tick, 28 + 240 * share, top + 40, ink);
    top += 50;
  }
  for (const entries of [viewer.key.filter(({ colour }) => colour), viewer.describe().map((text) => ({ text }))]) {
    let left = 8;
    for (const { colour, text } of entries) {
      const indent = colour ? 20 : 0, shown = shortened(pen, text, width - 36), length = indent + pen.measureText(shown).width;
      if (left + length > width - 8) (left = 8), (top += 18);
      if (colour) for (const [shade, thick] of [["#888", 5], [colour, 3.5]]) {
        strokeLine(pen, [[left + 2, top + 10], [left + 14, top + 10]], shade, thick);
      }
      write(pen, shown, left + indent, top + 10, ink, "left");
      left += length + 16;
    }
    top += entries.length && 20;
  }
  const cropped = sized(element(null, "canvas"), width, top + 6);
  cropped.getContext("2d").drawImage(canvas, 0, 0);
  cropped.toBlob((blob) => save(blob, [viewer.clip.name, viewer.recording.columns[0]?.[1] ?? "", ...viewer.describe().slice(1, 3)], "png"));
}

const viewers = [...document.querySelectorAll(".viewer")].map((root, number) => new Viewer(root, number));
Promise.all(viewers.map((viewer) => viewer.open(viewer.kept.clip))).then(() => choices.scrollY && scrollTo(0, choices.scrollY));

// Canvases do not follow the style sheet, so they are drawn again when its colours change.
function redraw(printing) {
  document.documentElement.classList.toggle("printing", printing);
  for (const viewer of viewers.filter(({ clip }) => clip)) {
    viewer.timeline.from = null;
    if (printing) viewer.play(false);
    else viewer.draw();
  }
}
matchMedia("(prefers-color-scheme: dark)").onchange = () => redraw(document.documentElement.classList.contains("printing"));
addEventListener("beforeprint", () => redraw(true));
addEventListener("afterprint", () => redraw(false));
