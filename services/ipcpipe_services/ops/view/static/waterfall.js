// The waterfall's pixels. Only rows that have changed are painted again.

import { PALETTE, pixel } from "./colours.js";
import { ROWS } from "./history.js";

const [GAP, HATCH, UNTUNED] = [pixel(21, 25, 33), pixel(44, 52, 68), pixel(11, 14, 20)];
const HEAVY_LOSS = 0.1; // From this share up, a row is hatched as well as marked.
const ROWS_PER_LINE = [1, 2, 3, 6]; // Each divides ROWS, and leaves a multiple of the hatching's 10 lines.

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

/** Rows that share one line of the picture, as the strongest value in any of them. */
function merge(rows, band, out, spare) {
  const [first, ...others] = rows.filter((row) => row.count);
  if (first) resample(first, band, out);
  else out.fill(NaN);
  for (const row of others) {
    resample(row, band, spare);
    for (let x = 0; x < out.length; x++) if (!(out[x] >= spare[x]) && !Number.isNaN(spare[x])) out[x] = spare[x];
  }
}

export class Waterfall {
  #canvas = document.createElement("canvas");
  #context = this.#canvas.getContext("2d");
  #paintedFor = "";
  #strip;
  #pixels;
  #levels;
  #spare;

  draw(context, box, history, band, range) {
    const width = Math.max(1, Math.round(box.width));
    // With more lines than pixels, some would be left out, and a short burst would blink as it scrolls.
    const perLine = ROWS_PER_LINE.find((rows) => ROWS / rows <= box.height * devicePixelRatio) ?? ROWS;
    const lines = ROWS / perLine;
    if (width !== this.#levels?.length || lines !== this.#canvas.height) {
      Object.assign(this.#canvas, { width, height: lines });
      this.#strip = new ImageData(width, 1);
      this.#pixels = new Uint32Array(this.#strip.data.buffer);
      [this.#levels, this.#spare] = [new Float32Array(width), new Float32Array(width)];
    }
    const settings = [width, lines, history.span, band.low, band.high, range.low, range.high].join();
    const newest = history.newest % ROWS;
    const upper = Math.floor(newest / perLine) + 1;
    for (let line = 0; line < lines; line++) {
      // In the newest line, the rows after the newest are the oldest.
      const rows = history.rows.slice(line * perLine, line === upper - 1 ? newest + 1 : (line + 1) * perLine);
      if (settings !== this.#paintedFor || rows.some((row) => !row.isPainted)) this.#paint(rows, lines - 1 - line, band, range);
    }
    this.#paintedFor = settings;

    // The lines lie in a circle, so the picture is two pieces, which meet on a whole pixel.
    const seam = Math.round((upper / lines) * box.height * devicePixelRatio) / devicePixelRatio;
    context.imageSmoothingEnabled = false;
    context.drawImage(this.#canvas, 0, lines - upper, width, upper, box.x, box.y, box.width, seam);
    if (upper < lines) {
      context.drawImage(this.#canvas, 0, 0, width, lines - upper, box.x, box.y + seam, box.width, box.height - seam);
    }
    const rowHeight = box.height / ROWS;
    context.fillStyle = "#ff7b72";
    for (let age = 0; age < ROWS; age++) {
      if (history.row(history.newest - age)?.lost) {
        context.fillRect(box.x + box.width + 2, box.y + age * rowHeight, 4, Math.max(2, rowHeight));
      }
    }
  }

  #paint(rows, y, band, { low, high }) {
    const [levels, pixels, scale] = [this.#levels, this.#pixels, 255 / (high - low)];
    merge(rows, band, levels, this.#spare);
    const isLossy = rows.some((row) => row.lost >= HEAVY_LOSS);
    for (let x = 0; x < levels.length; x++) {
      const [value, stripe] = [levels[x], (x + y) % 10];
      if (Number.isNaN(value)) pixels[x] = stripe < 2 ? HATCH : GAP;
      else if (value === -Infinity) pixels[x] = UNTUNED;
      else if (isLossy && stripe < 4) pixels[x] = HATCH;
      else pixels[x] = PALETTE[Math.max(0, Math.min(255, (value - low) * scale)) | 0];
    }
    this.#context.putImageData(this.#strip, 0, y);
    for (const row of rows) row.isPainted = true;
  }
}
