// The colour scale, and the range that it finds for itself.

import { roundStep } from "./format.js";

// Lightness rises all the way, so that it can be read without telling hues apart.
const STOPS = [[5, 8, 22], [22, 30, 84], [36, 76, 146], [30, 136, 165], [70, 190, 150], [200, 222, 90], [255, 252, 220]];
const SETTLE_SECONDS = 5;

export const pixel = (red, green, blue) => ((255 << 24) | (blue << 16) | (green << 8) | red) >>> 0;
export const CSS_STOPS = STOPS.map((stop) => `rgb(${stop})`);
export const PALETTE = Uint32Array.from({ length: 256 }, (_, index) => {
  const place = (index / 256) * (STOPS.length - 1);
  const [below, above] = STOPS.slice(Math.floor(place));
  return pixel(...below.map((value, part) => Math.round(value + (above[part] - value) * (place % 1))));
});

/** From just under the noise to the strongest signal. It widens at once, and narrows slowly. */
export class Range {
  low = 0;
  high = 1;
  #wanted = null;

  reset() {
    this.#wanted = null;
  }

  follow(line, { unit, time }) {
    const sorted = line.filter(Number.isFinite).sort();
    if (!sorted.length) return;
    let [floor, peak] = [sorted[Math.floor(sorted.length / 10)], sorted.at(-1)];
    if (unit) [floor, peak] = [Math.max(floor, peak - 100), Math.max(peak, floor + 15)];
    else if (peak === floor) peak += Math.abs(peak) || 1;
    const old = this.#wanted;
    if (old) {
      const weight = Math.min(1, Math.abs(time - old.time) / SETTLE_SECONDS);
      floor = old.floor + (floor - old.floor) * Math.min(1, 3 * weight);
      peak = Math.max(peak, old.peak + (peak - old.peak) * weight);
    }
    this.#wanted = { floor, peak, time };
    const margin = (peak - floor) / 12;
    const [low, high] = [floor - margin, peak + margin];
    // It moves only when it is well out, or the whole waterfall would flicker.
    const isOut = Math.abs(low - this.low) > margin || peak > this.high || this.high - high > 2 * margin;
    if ((!old || isOut) && margin > 0) {
      const step = roundStep(margin / 4);
      [this.low, this.high] = [Math.floor(low / step) * step, Math.ceil(high / step) * step];
    }
  }
}
