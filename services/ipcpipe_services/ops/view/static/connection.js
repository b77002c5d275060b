// The websocket. It asks for each message once the last is drawn, and reconnects by itself.

const RETRY_MS = 1000;
const SILENCE_MS = 8000; // Surveys come twice a second, so this long without one is a dead link.

export class Connection {
  #socket = null;
  #choice = { ring: null, channel: 0 };
  #watchdog = 0;

  /** `listener` has onSurvey(survey), onFrame(frame) and onLost(reason). */
  constructor(listener) {
    this.listener = listener;
    document.addEventListener("visibilitychange", () => this.#expectNews());
    this.#open();
  }

  choose(ring, channel) {
    this.#choice = { ring, channel };
    this.#send(JSON.stringify(this.#choice));
  }

  #open() {
    const url = new URL("live", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => {
      this.#send(JSON.stringify(this.#choice));
      this.#send("next");
    };
    socket.onclose = (event) => this.#lose(event.reason);
    socket.onmessage = ({ data }) => {
      this.#expectNews();
      // A hidden tab gets no animation frames. So it stops asking, and the server stops reading.
      requestAnimationFrame(() => socket === this.#socket && this.#send("next"));
      if (typeof data === "string") this.listener.onSurvey(JSON.parse(data));
      else this.listener.onFrame(unpack(data));
    };
    this.#expectNews();
  }

  #send(text) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(text);
  }

  #expectNews() {
    clearTimeout(this.#watchdog);
    if (this.#socket && !document.hidden) this.#watchdog = setTimeout(() => this.#lose(""), SILENCE_MS);
  }

  #lose(reason) {
    clearTimeout(this.#watchdog);
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.#socket = null;
    this.listener.onLost(reason);
    setTimeout(() => this.#open(), RETRY_MS);
  }
}

function unpack(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const frame = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, length)));
  frame.data = new (frame.kind === "lines" ? Float32Array : Uint8Array)(buffer, 4 + length);
  return frame;
}
