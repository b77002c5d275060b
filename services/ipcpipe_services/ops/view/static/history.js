// The waterfall's past, in memory of a fixed size. A row is a fixed stretch of time.

export const ROWS = 300;
export const SPANS = [30, 600, 3600, 43200]; // Seconds. Each is kept, whichever is shown.

class Row {
  values = new Float32Array(0);
  count = 0; // Of the lines that it is the mean of. With none, it is a gap.
  low = 0; // Its own band, so that it stays at its frequency after a retune.
  high = 0;
  lost = 0; // The largest share of rows that the writer lost.
  isPainted = false;

  clear() {
    this.count = this.lost = 0;
    this.isPainted = false;
  }

  add(line, { low, high }) {
    if (this.values.length !== line.length) this.values = new Float32Array(line.length);
    if (low !== this.low || high !== this.high) this.count = 0; // Never average across a retune.
    const { values } = this;
    const weight = 1 / ++this.count;
    for (let bin = 0; bin < line.length; bin++) {
      const isFirst = weight === 1 || Number.isNaN(values[bin]);
      if (isFirst) values[bin] = line[bin];
      else if (Number.isFinite(line[bin])) values[bin] += weight * (line[bin] - values[bin]);
    }
    Object.assign(this, { low, high, isPainted: false });
  }
}

export class History {
  rows = Array.from({ length: ROWS }, () => new Row());
  newest = 0; // The number of the newest row, counted from 1970.

  constructor(span) {
    this.span = span;
    this.rowSeconds = span / ROWS;
  }

  row(number) {
    return this.rows[number % ROWS];
  }

  clear() {
    this.rows.forEach((row) => row.clear());
    this.newest = 0;
  }

  advance(time) {
    const number = Math.floor(time / this.rowSeconds);
    if (number < this.newest - ROWS) this.clear(); // The server's clock was set back.
    for (let each = Math.max(this.newest + 1, number - ROWS + 1); each <= number; each++) {
      this.row(each).clear();
    }
    this.newest = Math.max(this.newest, number);
  }

  /** The rows that are still kept, from one time to another. */
  *between(from, to) {
    this.advance(to);
    const last = Math.floor(to / this.rowSeconds);
    const first = Math.min(last, Math.floor(from / this.rowSeconds) + 1);
    for (let each = Math.max(first, this.newest - ROWS + 1); each <= last; each++) yield this.row(each);
  }
}

/** Decides which stretch of time each frame stands for. What none stands for is a gap. */
export class Timeline {
  histories = SPANS.map((span) => new History(span));
  #last = null;
  #pace = 0; // The last interval between two frames.

  clear() {
    this.histories.forEach((history) => history.clear());
    this.#last = null;
  }

  add(frame) {
    const last = this.#last?.run === frame.run ? this.#last : null;
    if (last?.seq === frame.seq) return;
    this.#last = frame;
    const interval = last ? frame.time - last.time : 0;
    const isLate = interval > Math.max(1, 2 * this.#pace, 2 * (frame.seconds ?? 0));
    const due = last ? frame.rows_due - last.rows_due : 0;
    const lost = due > 0 ? Math.min(1, (frame.rows_lost - last.rows_lost) / due) : 0;
    const covered = isLate ? 0 : interval * (1 - lost);
    this.#pace = interval;
    for (const history of this.histories) {
      for (const row of history.between(frame.time - (isLate ? 0 : interval), frame.time)) {
        if (lost > row.lost) Object.assign(row, { lost, isPainted: false });
      }
      for (let index = 0; index < frame.lines; index++) {
        const line = frame.data.subarray(index * frame.bins, (index + 1) * frame.bins);
        if (!line.some(Number.isFinite)) continue;
        const end = frame.time - (covered * (frame.lines - 1 - index)) / frame.lines;
        for (const row of history.between(end - covered / frame.lines, end)) row.add(line, frame);
      }
    }
  }
}
