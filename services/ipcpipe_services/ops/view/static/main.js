// Joins the connection to the graph and the display. The chosen ring's name follows the # in the URL.

import { Connection } from "./connection.js";
import { Display } from "./display.js";
import { byId, h, patch, setText, show } from "./dom.js";
import { clock, counted } from "./format.js";
import { drawGraph } from "./graph.js";

let survey = null;
const display = new Display((ring, channel) => connection.choose(ring, channel));
const connection = new Connection({
  onFrame: (frame) => display.onFrame(frame),
  onSurvey(news) {
    survey = news;
    document.body.classList.remove("offline");
    setText("link", `live ${clock(survey.time)}`);
    update();
  },
  onLost(reason) {
    document.body.classList.add("offline");
    setText("link", "no server");
    const since = survey ? ` This is how things were at ${clock(survey.time)}.` : "";
    warn([reason || `The server is gone.${since} The page will carry on when ipcpipe view is back.`]);
  },
});
addEventListener("hashchange", () => {
  if (survey && !document.body.classList.contains("offline")) update();
  scrollTo(0, 0); // On a phone the graph lies below the display.
});

function update() {
  const { rings, culprits, problem, time } = survey;
  const first = rings.find((ring) => ring.state === "live" && !ring.parent) ?? rings[0];
  const named = /^#([\w.-]{1,100})$/.exec(location.hash)?.[1];
  display.choose(named ?? display.ring ?? first?.name ?? null);
  const isEmpty = !rings.length && !display.hasPicture;
  show("empty", isEmpty);
  document.querySelector("main").hidden = isEmpty;
  const readers = rings.flatMap((ring) => ring.readers.flatMap((reader) => reader.pids));
  setText("summary", `${counted(rings.length, "ring")}, ${counted(readers.length, "reader")}`);
  drawGraph(rings, display.ring);
  display.onSurvey(rings.find((ring) => ring.name === display.ring), time);
  const dead = rings.filter((ring) => ring.state === "dead").map((ring) => ring.name);
  const deaths = dead.length && `Dead ring${dead.length > 1 ? "s" : ""}: ${dead.join(", ")}. Restart the writer, or run ipcpipe clean.`;
  warn([problem, ...culprits.map(blame), deaths].filter(Boolean));
}

function blame({ label, pids, rings: [own, ...upstream] }) {
  const who = pids.length ? `${label} (pid ${pids.join(", ")})` : `${label}, a group with no member,`;
  return `${who} holds back ${own}${upstream.length ? `, and through it ${upstream.join(", ")}` : ""}.`;
}

function warn(lines) {
  patch(byId("alerts"), lines.map((line) => h("p", {}, line)));
  const title = `${lines.length ? "(!) " : ""}${display.ring ? `${display.ring} · ` : ""}ipcpipe`;
  if (document.title !== title) document.title = title;
}
