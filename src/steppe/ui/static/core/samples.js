// Measurements over time. The agent keeps no history, so a tab keeps what it has seen.

import { ApiError } from "./api.js";
import { sum } from "./format.js";
import { onSessionChange } from "./session.js";

const KEPT_MS = 10 * 60_000;
const LONGEST_INTERVAL_MS = 20_000; // between two samples that count as consecutive

const histories = new Map(); // by page and name, so that a chart goes on where it left off
onSessionChange(() => histories.clear());

export class Samples {
  /** The last measurement, its ApiError, or null. */
  latest = null;
  #key;

  /** `measure` gives an object of numbers, or null while there is nothing to measure. */
  constructor(page, name, measure) {
    this.#key = `${name} ${location.pathname}`;
    page.follow({ load: measure }, (result) => {
      this.latest = result;
      if (result && !(result instanceof ApiError)) this.#add(result);
    });
  }

  /** The pairs of a time and a value, in runs of consecutive ones. */
  runs(name) {
    const runs = [];
    let before = -Infinity;
    for (const sample of histories.get(this.#key) ?? []) {
      if (!Number.isFinite(sample[name])) continue;
      if (sample.time - before > LONGEST_INTERVAL_MS) runs.push([]);
      runs.at(-1).push([(before = sample.time), sample[name]]);
    }
    return runs;
  }

  #add(values) {
    const time = Date.now();
    const isRecent = (sample) => time - sample.time < KEPT_MS;
    const kept = (histories.get(this.#key) ?? []).filter(isRecent);
    histories.set(this.#key, [...kept, { ...values, time }]);
    for (const [key, samples] of histories) if (!isRecent(samples.at(-1))) histories.delete(key);
  }
}

/** Turns counters into rates. */
export class Rates {
  #counts = new Map();
  #rates = new Map();
  #time = 0;

  /** A counter that is new, or whose proxy has restarted, has no rate until its next reading. */
  read(counts) {
    const [now, before] = [performance.now(), this.#counts];
    const interval = now - this.#time;
    const risen = [...counts].filter(([key, count]) => count >= before.get(key));
    const rate = ([key, count]) => [key, (1000 * (count - before.get(key))) / interval];
    this.#rates = new Map(interval > LONGEST_INTERVAL_MS ? [] : risen.map(rate));
    [this.#counts, this.#time] = [new Map(counts), now];
  }

  /** The rate a second of the counters whose keys pass the test, or null if none has one. */
  total(test = () => true) {
    const rates = [...this.#rates].filter(([key]) => test(key)).map(([, rate]) => rate);
    return rates.length > 0 ? sum(rates) : null;
  }
}
