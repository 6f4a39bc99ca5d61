// A command that runs in a task, over a WebSocket.

import { ApiError, get, queryString, settled, storedToken } from "./api.js";
import { fromBase64, toBase64 } from "./bytes.js";

const HEARTBEAT_MS = 10_000; // so that no proxy on the way takes the connection for idle
const MOST_INPUT_BYTES = 32 * 1024; // in one message

export class ExecSocket {
  #socket;
  #waiting = []; // what was typed before the socket opened

  /** `onOutput` is given bytes. `ended` gives the exit code, or an ApiError if there is none. */
  constructor(route, query, onOutput) {
    const address = `${location.origin.replace("http", "ws")}/v1/${route}${queryString(query)}`;
    // A WebSocket can have no header, and an address would be logged.
    const token = storedToken.get();
    const protocols = ["steppe", ...(token ? [`steppe.token.${token}`] : [])];
    const socket = (this.#socket = new WebSocket(address, protocols));
    let [heartbeat, exitCode] = [null, null];
    socket.onopen = () => {
      heartbeat = setInterval(() => this.#send({}), HEARTBEAT_MS);
      for (const message of this.#waiting.splice(0)) this.#send(message);
    };
    socket.onmessage = ({ data }) => {
      const { stdout, stderr, result } = JSON.parse(data);
      const output = (stdout ?? stderr)?.data;
      if (output) onOutput(fromBase64(output));
      exitCode = result?.exit_code ?? exitCode;
    };
    this.ended = new Promise((resolve) => {
      socket.onclose = ({ reason }) => {
        clearInterval(heartbeat);
        if (exitCode !== null) resolve(exitCode);
        else if (heartbeat === null) resolve(whyRefused(route, query));
        else resolve(new ApiError(0, reason || "the connection was closed"));
      };
    });
  }

  write(bytes) {
    for (let start = 0; start < bytes.length; start += MOST_INPUT_BYTES) {
      this.#send({ stdin: { data: toBase64(bytes.subarray(start, start + MOST_INPUT_BYTES)) } });
    }
  }

  resize({ cols, rows }) {
    this.#send({ tty_size: { width: cols, height: rows } });
  }

  close() {
    this.#socket.close();
  }

  #send(message) {
    const state = this.#socket.readyState;
    if (state === WebSocket.CONNECTING) this.#waiting.push(message);
    else if (state === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }
}

/** A browser hides why a handshake failed. A plain request is refused for the same cause. */
async function whyRefused(route, query) {
  const error = await settled(get(route, query));
  const wasAllowed = error.message.includes("only WebSocket");
  return wasAllowed ? new ApiError(0, "no WebSocket could be opened to the agent") : error;
}
