// Numbers as people write them, and round places for an axis's ticks.

const PREFIXES = ["", "k", "M", "G", "T"];
const WHOLE = new Intl.NumberFormat("en-US");

export const whole = (value) => WHOLE.format(value);
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const short = (value) => String(Number(value.toPrecision(4)));

function prefixFor(value) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(Math.abs(value) || 1) / 3)));
  return [1000 ** power, PREFIXES[power]];
}

export function inUnits(value, unit, digits = 3) {
  const [size, prefix] = prefixFor(value);
  return `${Number((value / size).toPrecision(digits))} ${prefix}${unit}`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export function clock(seconds, withSeconds = true) {
  return new Date(seconds * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);
}

/** With enough decimals to tell apart values that differ by `step`. */
export function fixed(value, step) {
  const decimals = Math.min(20, Math.max(0, Math.ceil(-Math.log10(step) - 1e-6)));
  return (Math.abs(value) < step / 1e3 ? 0 : value).toFixed(decimals);
}

/** The unit of a frame's frequency axis, and how many of the frame's own it holds. */
export function frequencyUnit({ axis, low, high }) {
  if (axis !== "Hz") return [1, axis === "bin" ? "bin" : "cycles per sample"];
  // A narrow band reads better as 1420.4 MHz than as 1.4204 GHz.
  const [size, prefix] = prefixFor(Math.min(Math.max(Math.abs(low), Math.abs(high)), Math.max(1e8, high - low)));
  return [size, `${prefix}Hz`];
}

export function frequency(value, frame) {
  const [size, unit] = frequencyUnit(frame);
  if (frame.axis === "bin") return `bin ${Math.round(value)}`;
  return `${fixed(value / size, (frame.high - frame.low) / frame.bins / size)} ${unit}`;
}

export const level = (value, unit) => (unit ? `${value.toFixed(1)} ${unit}` : short(value));

export function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * [1, 2, 5, 10].find((factor) => factor * decade >= least * 0.999);
}

export function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  const length = Math.min(100, Math.floor(high / step) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) * step);
}
