// Keeping a page's data current, with one blocking query at a time.

import { ApiError, call } from "./api.js";
import { leased, pause } from "./connections.js";

const LEAST_PAUSE_MS = 500;
const MOST_PAUSE_MS = 4000;
const RETRY_MS = 2000;
const POLL_MS = 2000;
const REST_PER_WORK = 4; // a page that is costly to read is read less often

/**
 * A source has `watch()`, which gives the route and query to block on, or `load(answer)`, which
 * reads whatever else is needed, or both. With both, `load` also runs whenever the wait ends.
 */
export class Live {
  #source;
  #turn = new AbortController();
  #index = 0;
  #cost = 0;

  constructor(source) {
    this.#source = source;
  }

  /** Read again now: the query has changed, or the user has changed something. */
  refresh() {
    this.#index = 0;
    this.#turn.abort();
  }

  /** Until `closed` aborts, hand each result, or its ApiError, to `take`. */
  async run(closed, take) {
    while (!closed.aborted) {
      this.#turn = new AbortController();
      const signal = AbortSignal.any([closed, this.#turn.signal]);
      let rest = LEAST_PAUSE_MS;
      try {
        rest = await this.#read(signal, take);
      } catch (error) {
        if (error instanceof ApiError) {
          [this.#index, rest] = [0, error.isOutage ? RETRY_MS : 5 * RETRY_MS];
          if (!signal.aborted) take(error);
        } else if (error.name !== "AbortError") throw error;
        else if (this.#source.load) this.#index = 0; // or a tab that takes turns would never load
      }
      await pause(rest, signal);
    }
  }

  async #read(signal, take) {
    const { watch, load } = this.#source;
    const answer = watch && (await this.#watch(watch(), signal));
    const began = performance.now();
    const data = load ? await load(answer) : answer;
    signal.throwIfAborted();
    const cost = this.#cost + performance.now() - began;
    this.#index = answer?.index ?? 0;
    take(data);
    const least = this.#index ? LEAST_PAUSE_MS : POLL_MS;
    return Math.max(least, Math.min(REST_PER_WORK * cost, MOST_PAUSE_MS));
  }

  async #watch({ route, query }, signal) {
    if (this.#index) {
      const blocking = { ...query, index: this.#index, wait: this.#source.load ? "4s" : "15s" };
      return call("GET", route, { query: blocking, signal: leased(signal) });
    }
    const began = performance.now();
    const answer = await call("GET", route, { query, signal });
    this.#cost = performance.now() - began;
    return answer;
  }
}
