// The waterfall's pixels. Only rows that have changed are painted again.

import { PALETTE, pixel } from "./colours.js";
import { ROWS } from "./history.js";

const [GAP, HATCH, UNTUNED] = [pixel(21, 25, 33), pixel(44, 52, 68), pixel(11, 14, 20)];
const HEAVY_LOSS = 0.1; // From this share up, a row is hatched as well as marked.

/** The strongest value under each pixel, so that a narrow line shows at any width. */
export function resample(row, { low, high }, out) {
  const { values } = row;
  const perUnit = values.length / (row.high - row.low);
  const [start, step] = [(low - row.low) * perUnit, ((high - low) * perUnit) / out.length];
  for (let x = 0; x < out.length; x++) {
    const first = Math.floor(start + x * step + 1e-6);
    const end = Math.min(values.length, Math.max(first + 1, Math.floor(start + (x + 1) * step + 1e-6)));
    let strongest = -Infinity; // Outside the row's band.
    for (let bin = Math.max(0, first); bin < end; bin++) strongest = Math.max(strongest, values[bin]);
    out[x] = strongest;
  }
}

export class Waterfall {
  #canvas = document.createElement("canvas");
  #context = this.#canvas.getContext("2d");
  #paintedFor = "";
  #strip;
  #pixels;
  #levels;

  draw(context, box, history, band, range) {
    const width = Math.max(1, Math.round(box.width));
    if (width !== this.#levels?.length) {
      Object.assign(this.#canvas, { width, height: ROWS });
      this.#strip = new ImageData(width, 1);
      this.#pixels = new Uint32Array(this.#strip.data.buffer);
      this.#levels = new Float32Array(width);
    }
    const settings = [width, history.span, band.low, band.high, range.low, range.high].join();
    history.rows.forEach((row, index) => {
      if (!row.isPainted || settings !== this.#paintedFor) this.#paint(row, index, band, range);
    });
    this.#paintedFor = settings;

    // The rows lie in a circle, so the picture is two pieces.
    const [upper, rowHeight] = [(history.newest % ROWS) + 1, box.height / ROWS];
    const seam = Math.round(upper * rowHeight);
    context.imageSmoothingEnabled = false;
    context.drawImage(this.#canvas, 0, ROWS - upper, width, upper, box.x, box.y, box.width, seam);
    if (upper < ROWS) {
      context.drawImage(this.#canvas, 0, 0, width, ROWS - upper, box.x, box.y + seam, box.width, box.height - seam);
    }
    context.fillStyle = "#ff7b72";
    for (let age = 0; age < ROWS; age++) {
      if (history.row(history.newest - age)?.lost) {
        context.fillRect(box.x + box.width + 2, box.y + age * rowHeight, 4, Math.max(2, rowHeight));
      }
    }
  }

  #paint(row, index, band, { low, high }) {
    const [levels, pixels, scale] = [this.#levels, this.#pixels, 255 / (high - low)];
    if (row.count) resample(row, band, levels);
    else levels.fill(NaN);
    const isLossy = row.lost >= HEAVY_LOSS;
    for (let x = 0; x < levels.length; x++) {
      const [value, stripe] = [levels[x], (x + ROWS - index) % 10];
      if (Number.isNaN(value)) pixels[x] = stripe < 2 ? HATCH : GAP;
      else if (value === -Infinity) pixels[x] = UNTUNED;
      else if (isLossy && stripe < 4) pixels[x] = HATCH;
      else pixels[x] = PALETTE[Math.max(0, Math.min(255, (value - low) * scale)) | 0];
    }
    this.#context.putImageData(this.#strip, 0, ROWS - 1 - index);
    row.isPainted = true;
  }
}
