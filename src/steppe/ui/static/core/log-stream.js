// Following one log. The stream may be dropped at any time, so each connection asks for the tail
// again, and positions tell what of it is new.

import { ApiError, path, received, send } from "./api.js";
import { leased, pause } from "./connections.js";

const TAIL_BYTES = 128 * 1024;
const PAUSE_MS = 1000;
const RETRY_MS = 3000;
const GAP = "\n[some output is not shown here]\n";
// Frames are flat JSON objects with nothing between them.
const FRAME = /\{[^"}]*(?:"[^"\\]*(?:\\.[^"\\]*)*"[^"}]*)*\}/gy;

/**
 * Call `onText` with new output, and `onState` with an ApiError or null, until the signal aborts
 * or the agent refuses. True if it was the log that ended.
 */
export async function followLog({ id, task, type }, signal, onText, onState) {
  const query = { task, type, follow: true, origin: "end", offset: TAIL_BYTES };
  const cursor = new Cursor();
  while (!signal.aborted) {
    let rest = RETRY_MS;
    try {
      const options = { query, signal: leased(signal) };
      const response = await send("GET", path`client/fs/logs/${id}`, options);
      onState(null);
      for await (const frame of frames(response)) if (frame.Data) onText(cursor.advance(frame));
      return true;
    } catch (error) {
      if (error instanceof ApiError) onState(error);
      else if (error.name === "AbortError") rest = PAUSE_MS;
      else throw error;
      if (error.status >= 400 && !error.isOutage) break;
    }
    await pause(rest, signal);
  }
  return false;
}

export async function* frames(response) {
  const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
  let rest = "";
  for (let read; !(read = await received(reader.read())).done;) {
    rest += decoder.decode(read.value, { stream: true });
    for (const text of rest.match(FRAME) ?? []) {
      rest = rest.slice(text.length);
      yield JSON.parse(text);
    }
  }
}

export class Cursor {
  #file = -1; // log files are numbered as they rotate
  #offset = 0;
  #decoder = new TextDecoder();

  /** The part of the frame that has not been seen. */
  advance({ File, Offset, Data }) {
    const file = Number(File.split(".").at(-1));
    const data = Uint8Array.from(atob(Data), (each) => each.charCodeAt(0));
    const seen = file === this.#file ? this.#offset : 0;
    if (file < this.#file || Offset <= seen) return "";
    const start = Offset - data.length;
    const gap = start > seen ? GAP.slice(this.#file < 0 ? 1 : 0) : "";
    [this.#file, this.#offset] = [file, Offset];
    return gap + this.#decoder.decode(data.subarray(Math.max(seen - start, 0)), { stream: true });
  }
}
