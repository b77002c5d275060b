// The spectrum above the waterfall, on one canvas and one frequency axis.

import { frequencyAxis, levelAxis, timeAxis } from "./axes.js";
import { Range } from "./colours.js";
import { byId, setText, show } from "./dom.js";
import { clock, frequency, level } from "./format.js";
import { ROWS, Timeline } from "./history.js";
import { Waterfall, resample } from "./waterfall.js";

const [LEFT, RIGHT, TOP, BETWEEN, BOTTOM] = [60, 14, 20, 40, 6];

export class Plot {
  #canvas = byId("plot");
  #context = this.#canvas.getContext("2d", { alpha: false });
  #timeline = new Timeline();
  #history = this.#timeline.histories[0];
  #range = new Range();
  #waterfall = new Waterfall();
  #frame = null;
  #trace = null; // The newest line, with its band.
  #levels = new Float32Array(0);
  #pointer = null;
  #isDue = false;

  constructor() {
    new ResizeObserver(() => this.#redraw()).observe(this.#canvas);
    const point = (event) => {
      this.#pointer = { x: event.offsetX, y: event.offsetY };
      this.#redraw();
    };
    this.#canvas.onpointermove = this.#canvas.onpointerdown = point;
    this.#canvas.onpointerleave = (event) => {
      if (event.pointerType === "mouse") this.#pointer = null; // A finger's mark stays when it lifts.
      this.#redraw();
    };
  }

  clear() {
    this.#timeline.clear();
    this.#range.reset();
    this.#frame = this.#pointer = null;
    show("readout", false);
  }

  showSpan(index) {
    this.#history = this.#timeline.histories[index];
    this.#redraw();
  }

  add(frame) {
    const old = this.#frame;
    if (old && (old.axis !== frame.axis || old.unit !== frame.unit)) this.clear();
    this.#frame = frame;
    this.#trace = { values: frame.data.subarray(-frame.bins), low: frame.low, high: frame.high };
    this.#timeline.add(frame);
    this.#range.follow(this.#trace.values, frame);
    this.#redraw();
  }

  /** Time goes on while no block comes, so a stall scrolls in as a gap. */
  tick(time) {
    if (!this.#frame || time - this.#frame.time < Math.max(1, 2 * (this.#frame.seconds ?? 0))) return;
    this.#timeline.histories.forEach((history) => history.advance(time));
    this.#redraw();
  }

  /** In words, where the newest line is strongest. */
  peak() {
    const { values } = this.#trace;
    let best = values.findIndex(Number.isFinite);
    if (best < 0) return "no valid samples in this channel";
    for (let bin = best; bin < values.length; bin++) if (values[bin] > values[best]) best = bin;
    return `peak ${this.#describe(this.#trace, best).join(", ")}`;
  }

  #describe({ low, high, values }, bin) {
    const middle = low + ((bin + 0.5) / values.length) * (high - low);
    const value = Number.isFinite(values[bin]) ? level(values[bin], this.#frame.unit) : "no data";
    return [frequency(middle, this.#frame), value];
  }

  #redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      if (this.#frame && this.#canvas.clientWidth > LEFT + RIGHT) this.#draw();
    });
  }

  #draw() {
    const [canvas, context, frame] = [this.#canvas, this.#context, this.#frame];
    const { clientWidth: width, clientHeight: height } = canvas;
    const sharp = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
    if (canvas.width !== sharp.width || canvas.height !== sharp.height) Object.assign(canvas, sharp);
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    Object.assign(context, { fillStyle: "#0b0e14", font: "11px system-ui, sans-serif", textBaseline: "middle" });
    context.fillRect(0, 0, width, height);

    const upper = { x: LEFT, y: TOP, width: width - LEFT - RIGHT, height: Math.round(0.28 * height) };
    const y = TOP + upper.height + BETWEEN;
    const lower = { ...upper, y, height: height - y - BOTTOM };
    frequencyAxis(context, upper, frame);
    levelAxis(context, upper, this.#range, frame.unit);
    this.#drawTrace(upper);
    this.#waterfall.draw(context, lower, this.#history, frame, this.#range);
    timeAxis(context, lower, this.#history);
    this.#drawReadout(upper, lower);
  }

  #drawTrace(box) {
    const [context, { low, high }] = [this.#context, this.#range];
    const points = Math.min(box.width, this.#frame.bins);
    if (this.#levels.length !== points) this.#levels = new Float32Array(points);
    resample(this.#trace, this.#frame, this.#levels);
    context.beginPath();
    let isDrawing = false;
    this.#levels.forEach((value, index) => {
      const x = box.x + ((index + 0.5) / points) * box.width;
      const y = box.y + Math.max(0, Math.min(1, (high - value) / (high - low))) * box.height;
      if (Number.isFinite(value)) context[isDrawing ? "lineTo" : "moveTo"](x, y);
      isDrawing = Number.isFinite(value);
    });
    Object.assign(context, { strokeStyle: "#5cc8e8", lineWidth: 1, lineJoin: "bevel" });
    context.stroke();
  }

  #drawReadout(upper, lower) {
    const [context, frame, history] = [this.#context, this.#frame, this.#history];
    const { x, y } = this.#pointer ?? { x: -1, y: -1 };
    const bottom = lower.y + lower.height;
    const isInside = x >= upper.x && x < upper.x + upper.width && y >= upper.y && y < bottom;
    show("readout", isInside);
    if (!isInside) return;
    context.fillStyle = "#ffffff55";
    for (const box of [upper, lower]) context.fillRect(Math.round(x), box.y, 1, box.height);
    let [row, when] = [this.#trace, []];
    if (y >= lower.y) {
      const number = history.newest - Math.floor(((y - lower.y) / lower.height) * ROWS);
      row = history.row(number);
      when = [clock(number * history.rowSeconds)];
      if (row.lost) when.push(`${(100 * row.lost).toPrecision(row.lost < 1 ? 2 : 3)}% of rows lost`);
      context.fillRect(lower.x, Math.round(y), lower.width, 1);
    }
    const perPixel = (frame.high - frame.low) / upper.width;
    const at = frame.low + (x - upper.x) * perPixel;
    const bin = row.count === 0 ? -1 : strongestBin(row, at, at + perPixel);
    const what = bin < 0 ? [frequency(at, frame), "no data"] : this.#describe(row, bin);
    setText("readout", [...what, ...when].join("\n"));
    const { style, offsetWidth, offsetHeight } = byId("readout");
    style.left = `${x > upper.x + upper.width / 2 ? x - offsetWidth - 14 : x + 14}px`;
    style.top = `${Math.max(0, y - offsetHeight - 10)}px`;
  }
}

/** Of those between two frequencies, as in the picture. -1 if the row has none there. */
function strongestBin({ low, high, values }, from, to) {
  const binAt = (frequency) => Math.floor(((frequency - low) / (high - low)) * values.length);
  let best = binAt(from);
  if (best < 0 || best >= values.length) return -1;
  for (let bin = best; bin < binAt(to); bin++) if (values[bin] > values[best]) best = bin;
  return best;
}
