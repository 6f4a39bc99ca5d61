// The logs of many tasks as one list of lines, followed over one connection.

import { ApiError, send } from "./api.js";
import { leased, pause } from "./connections.js";
import { Cursor, frames } from "./log-stream.js";

const ALL_TAILS_BYTES = 2 * 2 ** 20; // shared among the tasks
const MOST_LINES = 50_000;
const MOST_CHARACTERS = 8_000_000;
const LONGEST_LINE = 4000; // a longer one is broken
const PAUSE_MS = 1000;
const RETRY_MS = 3000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[ -/]*[@-~]|\r/g;

export class MergedLogs {
  /** Each has its `id`, `text` and `log`, in the order of their arrival. */
  lines = [];
  /** Whether older lines have been dropped. */
  isCut = false;
  /** The ApiError of the connection, if it has one. */
  error = null;
  #logs = new Map();
  #made = 0;
  #characters = 0;
  #query = null;
  #turn = new AbortController();

  constructor(route, closed, onChange) {
    Object.assign(this, { route, closed, onChange });
  }

  /** The logs that cannot be read, each with its `error`. */
  get failures() {
    return [...this.#logs.values()].filter((log) => log.error);
  }

  get hasAnswered() {
    return this.#logs.size > 0;
  }

  /** Follow these sources from now on. What has been read of others stays. */
  follow(sources, { namespace, task }) {
    const wanted = JSON.stringify(sources.map((each) => [each.AllocID, each.IsOver]));
    if (wanted === this.#query) return;
    this.stop();
    [this.#query, this.#turn] = [wanted, new AbortController()];
    for (const log of this.#logs.values()) log.error = null;
    if (sources.length === 0) return;
    const tasks = task ? sources.length : sources.flatMap((each) => each.Tasks).length;
    const offset = Math.floor(ALL_TAILS_BYTES / Math.max(tasks, 2));
    const allocs = sources.map((each) => each.AllocID).join(",");
    const signal = AbortSignal.any([this.closed, this.#turn.signal]);
    this.#run(sources, { namespace, task, allocs, offset }, signal);
  }

  stop() {
    this.#turn.abort();
  }

  async #run(sources, query, signal) {
    while (!signal.aborted) {
      let rest = RETRY_MS;
      try {
        const response = await send("GET", this.route, { query, signal: leased(signal) });
        this.error = null;
        for await (const frame of frames(response)) if (frame.AllocID) this.#take(frame, sources);
        return;
      } catch (error) {
        if (error instanceof ApiError) this.error = error;
        else if (error.name === "AbortError") rest = PAUSE_MS;
        else throw error;
        this.onChange();
        if (error.status >= 400 && !error.isOutage) return;
      }
      await pause(rest, signal);
    }
  }

  #take(frame, sources) {
    const { AllocID, Task: task, Type: type } = frame;
    const key = `${AllocID} ${task} ${type}`;
    if (!this.#logs.has(key)) {
      const source = sources.find((each) => each.AllocID === AllocID);
      this.#logs.set(key, { source, task, type, cursor: new Cursor(), unfinished: null });
    }
    const log = this.#logs.get(key);
    log.error = frame.Error;
    if (frame.Data) this.#append(log, log.cursor.advance(frame));
    this.onChange();
  }

  #append(log, text) {
    const pieces = text.split("\n");
    for (const [position, piece] of pieces.entries()) {
      const isWhole = position < pieces.length - 1;
      if (!piece && !isWhole) break;
      let rest = piece;
      do {
        const line = (log.unfinished ??= this.#newLine(log));
        const room = LONGEST_LINE - line.text.length;
        const longer = (line.text + rest.slice(0, room)).replace(TERMINAL_CODES, "");
        this.#characters += longer.length - line.text.length;
        [line.text, rest] = [longer, rest.slice(room)];
        if (rest || isWhole) log.unfinished = null;
      } while (rest);
    }
    this.#trim();
  }

  #newLine(log) {
    this.lines.push({ id: this.#made++, log, text: "" });
    return this.lines.at(-1);
  }

  #trim() {
    let count = 0;
    while (this.lines.length - count > MOST_LINES || this.#characters > MOST_CHARACTERS) {
      const line = this.lines[count++];
      this.#characters -= line.text.length;
      if (line.log.unfinished === line) line.log.unfinished = null;
    }
    this.lines.splice(0, count);
    this.isCut ||= count > 0;
  }
}
