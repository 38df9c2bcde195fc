// The strip under the picture: sound, tiers and curves against time, with a line at the frame shown.

const GUTTER = 52, AXIS = 22, WHOLE = 1e9; // the seconds that stand for a whole recording

class Timeline {
  constructor(parent, seek) {
    this.canvas = element(parent, "canvas", { className: "timeline", role: "img" });
    this.backdrop = element(null, "canvas");
    const point = ({ offsetX, buttons }) => buttons && seek(this.from + (this.seconds * ((offsetX * this.width) / this.canvas.clientWidth - GUTTER)) / (this.width - GUTTER));
    Object.assign(this.canvas, { onpointerdown: point, onpointermove: point });
  }

  // The seconds to show at once, so that the labels of the finest tier can be read.
  static fitting({ tiers, start, end }, times, width) {
    const usual = tiers.map(({ intervals }) => intervals.map(([from, to]) => to - from).filter(Boolean).sort((a, b) => a - b));
    const needed = Math.min(...usual.map((lengths) => (lengths[lengths.length >> 1] ?? Infinity) * (width - GUTTER) / 14), 30);
    return end - times[start] <= needed ? WHOLE : [20, 10, 5, 2].find((seconds) => seconds <= needed) ?? 1;
  }

  show(clip, recording, curves, marks, width, seconds) {
    // Each frame lies in the middle of its step. Without a clock, the strip shows all of the first one's.
    const lead = recording.timed ? 0 : (recording.end - clip.times[recording.stop - 1]) / 2;
    const first = clip.times[recording.start] - lead, tall = width < 500 ? 54 : 70;
    Object.assign(this, { clip, recording, marks, width, first, from: null, seconds: Math.min(seconds, recording.end - lead - first) });
    this.rows = [
      ...(recording.sound ? [[36, "drawSound", recording.sound]] : []),
      ...recording.tiers.map((tier) => [24, "drawTier", tier]),
      ...curves.map((curve) => (curve.picture ? [2 * tall, "drawPicture", curve] : [tall, "drawCurve", curve])),
    ];
    this.canvas.hidden = recording.stop - recording.start < 2 || !(this.rows.length || marks.length);
    this.height = this.rows.reduce((sum, [height]) => sum + height, AXIS);
    for (const canvas of [this.canvas, this.backdrop]) sized(canvas, width, this.height);
    const names = [recording.sound && "sound", ...recording.tiers.map(({ name }) => name), ...curves.map(({ title }) => title)];
    this.canvas.setAttribute("aria-label", ["Timeline", ...names.filter(Boolean)].join(", "));
  }

  x(time) {
    return GUTTER + ((time - this.from) * (this.width - GUTTER)) / this.seconds;
  }

  draw(time) {
    if (this.canvas.hidden) return;
    if (this.from === null || time < this.from || time > this.from + this.seconds) {
      this.from = clamp(time - 0.1 * this.seconds, this.first, Math.max(this.recording.end - this.seconds, this.first));
      this.drawBackdrop();
    }
    const { pen } = cleared(this.canvas, themed("paper"));
    pen.drawImage(this.backdrop, 0, 0, this.backdrop.width / 2, this.height);
    strokeLine(pen, [[this.x(time), 0], [this.x(time), this.height - AXIS + 4]], themed("cursor"), 1.5);
  }

  drawBackdrop() {
    const { pen, width } = cleared(this.backdrop, themed("paper")), { times, frames } = this.clip, { start, stop, timed } = this.recording;
    const [first, last] = [this.from, this.from + this.seconds].map((time) => nearest(times, time, start, stop));
    this.positions = Array.from({ length: last - first + 1 }, (_, n) => first + n);
    let top = 0;
    for (const [height, method, row] of this.rows) {
      pen.save();
      pen.translate(0, top);
      pen.beginPath();
      pen.rect(0, 0, width, height);
      pen.clip();
      this[method](pen, row, height);
      pen.restore();
      strokeLine(pen, [[GUTTER, (top += height)], [width, top]], themed("line"), 1);
    }
    this.marks.forEach(({ at }, n) => {
      for (const mark of at.filter((mark) => mark >= first && mark <= last)) strokeLine(pen, [[this.x(times[mark]), top + 3]], themed(n ? "link" : "mark"), 6);
    });
    const zero = this.clip.unit === "step" ? frames[start] - 1 : 0;
    write(pen, timed ? "time (s)" : this.clip.unit, 0, top + 14, themed("faint"), "left");
    const marked = timed ? ticks(this.from, this.from + this.seconds, width / 80).map((time) => [time, time])
      : ticks(frames[first], frames[last] + 0.5, width / 80).filter(Number.isInteger).map((frame) => [times[nearest(frames, frame, start, stop)], frame - zero]);
    for (const [time, text] of marked) write(pen, text, clamp(this.x(time), GUTTER + 6, width - 12), top + 14, themed("faint"));
  }

  drawName(pen, name, height) {
    write(pen, shortened(pen, name, GUTTER - 4), 0, height / 2, themed("faint"), "left");
  }

  drawSound(pen, { rate, samples }, height) {
    const perPixel = (this.seconds * rate) / (this.width - GUTTER);
    pen.fillStyle = themed("faint");
    for (let x = 0; x < this.width - GUTTER; x += 0.5) {
      const start = Math.round((this.from - this.first) * rate + x * perPixel);
      const peak = samples.subarray(start, start + perPixel / 2 + 1).reduce((most, byte) => Math.max(most, Math.abs(LOUDNESS[byte])), 0);
      pen.fillRect(GUTTER + x, (height * (1 - 0.9 * peak)) / 2, 0.5, 0.9 * height * peak);
    }
    this.drawName(pen, "sound", height);
  }

  drawTier(pen, { name, intervals }, height) {
    for (const [n, [start, end, label]] of intervals.entries()) {
      const left = Math.max(this.x(start), GUTTER), right = Math.min(this.x(end), this.width);
      if (right < left) continue;
      pen.fillStyle = themed(start === end ? "ink" : "shade");
      pen.fillRect(left + 0.5, 2, Math.max(right - left - 1, 1), height - 4);
      if (start === end) write(pen, shortened(pen, label, this.x(intervals[n + 1]?.[0] ?? Infinity) - left - 4), left + 4, height / 2, themed("ink"), "left");
      else if (right - left > 6) write(pen, shortened(pen, label, right - left + 4), (left + right) / 2, height / 2, themed("ink"));
    }
    this.drawName(pen, name, height);
  }

  drawCurve(pen, { title, lines, band }, height) {
    let low = Infinity, high = -Infinity;
    for (const values of [...lines.map(({ values }) => values), ...band]) {
      for (const value of values.subarray(this.recording.start, this.recording.stop)) {
        if (value < low) low = value;
        if (value > high) high = value;
      }
    }
    if (low > high) return write(pen, `${title}: not measured`, GUTTER + 2, height / 2, themed("faint"), "left");
    const y = (value) => height - 6 - ((height - 22) * (value - low)) / (high - low || 1);
    const points = (values) => this.positions.map((position) => [this.x(this.clip.times[position]), y(values[position])]);
    if (band.length) fillBand(pen, ...band.map(points), lines[0].colour);
    for (const { values, colour } of lines) strokeLine(pen, points(values), colour, 1.5);
    const rounded = (value) => (Math.abs(value) < (high - low) / 200 ? 0 : +value.toPrecision(3)); // 0.00404 would not fit
    for (const value of new Set([low, high])) write(pen, rounded(value), GUTTER - 5, y(value), themed("faint"), "right");
    this.drawTitle(pen, title, lines.filter(({ name }) => name));
  }

  // A value at each place and time, as in a kymograph. The first place is at the top.
  drawPicture(pen, { title, picture: { levels, places, table, ends } }, height) {
    const { times } = this.clip, { start, stop } = this.recording, columns = Math.round(this.width - GUTTER);
    const values = new Uint8Array(columns * places);
    for (let column = 0; column < columns; column++) {
      const position = nearest(times, this.from + (this.seconds * column) / columns, start, stop);
      for (let place = 0; place < places; place++) values[place * columns + column] = levels[position * places + place];
    }
    const screen = { pen, x: (column) => GUTTER + column + 0.5, y: (place) => 16 + ((place + 0.5) * (height - 16)) / places };
    Object.assign(pen, { fillStyle: "#888" }).fillRect(GUTTER, 16, columns, height - 16); // where nothing was measured
    paintPixels(screen, { values, columns, rows: places, step: 1 }, colourWords(table, 255));
    ends.forEach((text, n) => write(pen, text, GUTTER - 5, n ? height - 8 : 24, themed("faint"), "right"));
    this.drawTitle(pen, title, []);
  }

  drawTitle(pen, title, lines) {
    write(pen, title, GUTTER + 2, 8, themed("ink"), "left");
    let left = GUTTER + 14 + pen.measureText(title).width;
    for (const { name, colour } of lines) {
      strokeLine(pen, [[left, 8], [left + 8, 8]], colour, 3);
      write(pen, name, left + 13, 8, themed("faint"), "left");
      left += 24 + pen.measureText(name).width;
    }
  }
}
