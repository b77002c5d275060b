// Ticks, labels and the colour bar. A box is {x, y, width, height} in CSS pixels.

import { CSS_STOPS } from "./colours.js";
import { clock, fixed, frequencyUnit, multiples, roundStep, short } from "./format.js";

const [LABEL, GRID] = ["#8d98ad", "#1d2431"];
const TIME_STEPS = [5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600];

function label(context, text, x, y, align) {
  Object.assign(context, { fillStyle: LABEL, textAlign: align });
  context.fillText(text, x, y);
}

function rule(context, x, y, width, height) {
  context.fillStyle = GRID;
  context.fillRect(Math.round(x), Math.round(y), width, height);
}

export function frequencyAxis(context, box, frame) {
  const [size, unit] = frequencyUnit(frame);
  const [low, high] = [frame.low / size, frame.high / size];
  const room = context.measureText(fixed(high, (high - low) / 10)).width + 16;
  const step = roundStep(((high - low) * Math.max(room, box.width / 14)) / box.width);
  const bottom = box.y + box.height;
  for (const tick of multiples(low, high, step)) {
    const x = box.x + ((tick - low) / (high - low)) * box.width;
    rule(context, x, box.y, 1, box.height + 4);
    label(context, fixed(tick, step), x, bottom + 13, "center");
  }
  const isRelative = frame.axis === "Hz" && frame.centre === null && frame.low < -frame.high / 2;
  const title = frame.axis === "Hz" ? `${isRelative ? "offset from the centre" : "frequency"}, ${unit}` : unit;
  label(context, title, box.x + box.width / 2, bottom + 28, "center");
}

/** The colour bar stands beside the spectrum, so one set of labels serves both. */
export function levelAxis(context, box, { low, high }, unit) {
  const step = roundStep(((high - low) * 28) / box.height);
  for (const tick of multiples(low, high, step)) {
    const y = box.y + ((high - tick) / (high - low)) * box.height;
    rule(context, box.x, y, box.width, 1);
    label(context, short(tick), box.x - 7, y, "right");
  }
  label(context, unit || "value", box.x - 7, box.y - 13, "right");
  const bar = context.createLinearGradient(0, box.y + box.height, 0, box.y);
  CSS_STOPS.forEach((stop, index) => bar.addColorStop(index / (CSS_STOPS.length - 1), stop));
  context.fillStyle = bar;
  context.fillRect(box.x + box.width + 4, box.y, 8, box.height);
}

export function timeAxis(context, box, { newest, rowSeconds, span }) {
  const now = (newest + 1) * rowSeconds;
  const step = TIME_STEPS.find((each) => (each / span) * box.height >= 36) ?? span;
  const zone = 60 * new Date().getTimezoneOffset(); // So that ticks fall on the local clock's hours.
  for (const local of multiples(now - span - zone, now - zone, step)) {
    const y = box.y + ((now - local - zone) / span) * box.height;
    context.fillStyle = LABEL;
    context.fillRect(box.x - 4, Math.round(y), 4, 1);
    label(context, clock(local + zone, step < 60), box.x - 7, y, "right");
  }
}
