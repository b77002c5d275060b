// The chosen ring's panel: its controls, and a plot, an image or a table.

import { pixel } from "./colours.js";
import { byId, h, patch, setText, show } from "./dom.js";
import { counted, duration, inUnits, joined, short, whole } from "./format.js";
import { SPANS } from "./history.js";
import { Plot } from "./plot.js";

const [VALUES, ROWS_AS_SPECTRA] = [-1, -2]; // In place of a channel.
const LONGEST_LIST = 256; // More channels are chosen by number.
const PANELS = { lines: "plot", image: "image", values: "values" };
const UNSURE = "The centre frequency is the last one seen. A retune in a block that was not read would be missed.";
const NO_BLOCK_YET = "No block yet. A producer that waits for readers does not count this page: start a consumer, or give it --readers 0.";

const options = (names) => names.map((name, value) => h("option", { value }, name));

export class Display {
  ring = null;
  #channel = 0;
  #frame = null;
  #problem = "";
  #plot = new Plot();
  #image = null;

  /** It calls `onChoice(ring, channel)` when it wants other frames. */
  constructor(onChoice) {
    this.onChoice = onChoice;
    patch(byId("span"), options(SPANS.map((span) => (span === 3600 ? "1 h" : duration(span)))));
    byId("span").onchange = ({ target }) => this.#plot.showSpan(Number(target.value));
    byId("channel").onchange = byId("number").onchange = ({ target }) => {
      const channel = Math.max(0, Math.min(Math.floor(target.value) || 0, byId("number").max));
      byId("channel").value = byId("number").value = channel;
      this.#ask(channel);
    };
    byId("mode").onchange = ({ target }) => this.#ask(Number(target.value) || Number(byId("number").value));
  }

  get hasPicture() {
    return this.#frame !== null;
  }

  choose(ring) {
    if (ring === this.ring) return;
    this.ring = ring;
    byId("mode").value = byId("channel").value = byId("number").value = 0;
    for (const id of ["mode-label", "channel-label", "number-label", "span-label", "key"]) show(id, false);
    for (const id of ["subtitle", "note"]) setText(id, "");
    setText("title", ring);
    this.#ask(0);
  }

  #ask(channel) {
    [this.#channel, this.#frame, this.#problem] = [channel, null, ""];
    this.#plot.clear();
    for (const id of Object.values(PANELS)) show(id, false);
    setText("caption", "");
    this.onChoice(this.ring, channel);
  }

  /** `ring` is the chosen ring's entry in a survey, if it has one. */
  onSurvey(ring, time) {
    this.#plot.tick(time);
    this.#notify(this.#noticeFor(ring, time));
  }

  #noticeFor(ring, time) {
    if (!ring) return `There is no ring ${this.ring} now. It will show here when a writer makes it.`;
    if (ring.state === "dead") return `This ring is dead: its writer, pid ${ring.pid}, was killed. It will show here when that is restarted.`;
    if (ring.problem || this.#problem) return ring.problem || this.#problem;
    if (!ring.blocks) return NO_BLOCK_YET;
    if (!this.#frame) return "Waiting for the next block.";
    const isStalled = ring.idle_seconds > Math.max(3, 2 * (this.#frame.seconds ?? 0));
    return isStalled ? `No block for ${duration(time - this.#frame.time)}.` : "";
  }

  #notify(text) {
    setText("notice", text);
    show("notice", Boolean(text));
  }

  onFrame(frame) {
    if (frame.ring !== this.ring || frame.kind === "nothing") return;
    if (frame.kind === "problem") return void (this.#problem = frame.problem);
    if (this.#channel >= frame.channels || (this.#channel === ROWS_AS_SPECTRA && !frame.may_be_spectra)) {
      byId("mode").value = byId("channel").value = byId("number").value = 0; // A new writer sends other rows.
      return this.#ask(0);
    }
    if (frame.channel !== this.#channel) return;
    [this.#frame, this.#problem] = [frame, ""];
    this.#notify("");
    this.#showControls(frame);
    for (const [kind, id] of Object.entries(PANELS)) show(id, kind === frame.kind);
    const draw = { lines: this.#drawLines, image: this.#drawImage, values: this.#drawValues }[frame.kind];
    const [subtitle, caption] = draw.call(this, frame);
    setText("subtitle", subtitle);
    setText("caption", caption);
    const isUnsure = typeof frame.centre === "number" && !frame.is_tuning_sure;
    setText("note", [frame.note, isUnsure && UNSURE].filter(Boolean).join(" "));
  }

  #showControls({ kind, holds, channel, channels, names, may_be_spectra }) {
    patch(byId("mode"), [
      h("option", { value: 0 }, holds === "image" ? "Image" : "Spectrum"),
      h("option", { value: VALUES }, "Values"),
      ...(may_be_spectra ? [h("option", { value: ROWS_AS_SPECTRA }, "Rows as spectra")] : []),
    ]);
    if (channels <= LONGEST_LIST) {
      patch(byId("channel"), options(Array.from({ length: channels }, (_, index) => names[index] ?? String(index))));
    }
    byId("number").max = channels - 1;
    const hasChoice = kind !== "values" && channel >= 0 && channels > 1;
    show("mode-label", holds !== "values");
    show("channel-label", hasChoice && channels <= LONGEST_LIST);
    show("number-label", hasChoice && channels > LONGEST_LIST);
    show("span-label", kind === "lines");
    show("key", kind === "lines");
  }

  #drawLines(frame) {
    this.#plot.add(frame);
    const subtitle = joined(
      frame.centre !== null && `centre ${inUnits(frame.centre, "Hz", 10)}`,
      frame.axis === "Hz" ? `span ${inUnits(frame.high - frame.low, "Hz", 4)}` : frame.axis === "bin" ? "no frequency axis stated" : "no sample rate stated",
      counted(frame.bins, "bin"));
    return [subtitle, this.#plot.peak()];
  }

  #drawImage({ width, height, colours, data, size, stride, low, high, seq }) {
    const canvas = byId("image");
    if (this.#image?.width !== width || this.#image.height !== height) {
      Object.assign(canvas, { width, height });
      this.#image = new ImageData(width, height);
    }
    const [pixels, next] = [new Uint32Array(this.#image.data.buffer), colours === 3 ? 1 : 0];
    for (let index = 0, at = 0; index < pixels.length; index++, at += colours) {
      pixels[index] = pixel(data[at], data[at + next], data[at + 2 * next]);
    }
    canvas.getContext("2d").putImageData(this.#image, 0, 0);
    return [
      joined(`${size[1]} × ${size[0]} pixels`, stride > 1 && `1 in ${stride} shown each way`),
      joined(`block ${whole(seq)}`, `black is ${short(low)}, white is ${short(high)}`),
    ];
  }

  #drawValues({ headings, rows, more, seq }) {
    const line = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
    patch(byId("values"), [h("table", {}, line("th", headings), rows.map((row) => line("td", row)))]);
    return ["newest row first", joined(`block ${whole(seq)}`, more && `${counted(more, "more column")} not shown`)];
  }
}
