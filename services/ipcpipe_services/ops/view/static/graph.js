// The rings and their readers. A stage's output ring hangs below the reader that writes it.

import { byId, h, patch } from "./dom.js";
import { counted, duration, inUnits, joined, whole } from "./format.js";

const line = (style, text) => text && h("span", { class: `small ${style}` }, text);

export function drawGraph(rings, chosen) {
  const byName = new Map(rings.map((ring) => [ring.name, ring]));
  const ringItem = (ring, isOnlyOutput) =>
    h("li", { class: isOnlyOutput ? "output" : "" },
      ringCard(ring, ring.name === chosen),
      h("ul", {}, ring.readers.map(readerItem)));
  const readerItem = (reader) =>
    h("li", { class: reader.holds ? "holds" : reader.lossy ? "lossy" : "" },
      readerCard(reader),
      h("ul", {}, reader.writes.map((name) => ringItem(byName.get(name), reader.writes.length === 1))));
  patch(byId("graph"), [h("ul", {}, rings.filter((ring) => !ring.parent).map((ring) => ringItem(ring, false)))]);
  patch(byId("details"), details(byName.get(chosen)));
}

function flow(ring) {
  if (ring.state !== "live") return ring.state;
  if (ring.bytes_per_second) return inUnits(ring.bytes_per_second, "B/s");
  if (!ring.blocks) return "no block yet";
  return ring.idle_seconds < 1 ? "…" : `idle ${duration(ring.idle_seconds)}`;
}

function ringCard(ring, isChosen) {
  const state = ring.state !== "live" ? "down" : ring.bytes_per_second ? "" : "idle";
  const { slots, full_slots: full } = ring;
  return h("a", { class: `ring ${state}`, href: `#${ring.name}`, "aria-current": isChosen },
    h("span", { class: "row" },
      h("span", { class: "name" }, ring.name),
      h("span", { class: state === "down" ? "bad" : "" }, flow(ring))),
    slots && h("span", { class: "row small dim" },
      h("meter", { max: slots, high: 0.75 * slots, optimum: 0, value: full, "aria-label": "fill" }),
      h("span", {}, `${full}/${slots} slots full`)),
    line("bad", ring.problem),
    line("bad", joined(
      ring.dropped_rows && `${counted(ring.dropped_rows, "row")} dropped`,
      ring.missing_rows && `${counted(ring.missing_rows, "row")} missing`)),
    ring.absent_inputs.map(([why, inputs]) => line("bad", `${why}: ${someOf(inputs)}`)),
    line("warn", ring.restarts && counted(ring.restarts, "restart")));
}

function someOf(inputs) {
  const rest = inputs.length > 12 ? ` and ${inputs.length - 12} more` : "";
  return `input${inputs.length > 1 ? "s" : ""} ${inputs.slice(0, 12).join(", ")}${rest}`;
}

function readerCard(reader) {
  const members = reader.pids.length;
  const who = members === 1 ? `pid ${reader.pids[0]}` : members && `group of ${members}`;
  return h("div", { class: "reader" },
    h("span", { class: "row" },
      h("span", { class: "label" }, reader.label),
      h("span", { class: "small dim" }, reader.lossy ? "lossy" : `lag ${whole(reader.lag)}`)),
    line("dim", joined(who, reader.device, reader.skipped && `skipped ${whole(reader.skipped)}`)),
    line("warn", joined(
      !members && "group with no member",
      reader.restarts && counted(reader.restarts, "restart"),
      reader.redelivered && `${whole(reader.redelivered)} handed out again`)),
    line("bad", joined(
      reader.holds && (reader.is_waiting ? "waits for its own readers" : "holds the writer back"),
      reader.dropped && `${counted(reader.dropped, "block")} dropped`)));
}

function details(ring) {
  if (!ring?.slots) return [];
  const pairs = [
    ["writer", joined(`pid ${ring.pid}`, ring.device)],
    ["block", `(${ring.shape.join(", ")}) ${ring.fields.join(", ") || ring.dtype}`],
    ["sent", `${inUnits(ring.bytes, "B")} in ${counted(ring.blocks, "block")}`],
    ...ring.counters.map(([name, value]) => [name, whole(value)]),
  ];
  const items = (list) => list.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  const heading = ring.metadata.length ? [h("dt", { class: "heading" }, "Metadata, as the ring was made")] : [];
  return [...items(pairs), ...heading, ...items(ring.metadata)];
}
