// What a page is given: a place to draw, its query, and data that stays current until it closes.

import { disconnected, loading, problem } from "../parts/states.js";
import { ApiError, settled } from "./api.js";
import { pause } from "./connections.js";
import { render } from "./dom.js";
import { Live } from "./live.js";
import { identify } from "./session.js";

const RETRY_MS = 2000;

export class Page {
  query = new URLSearchParams(location.search);
  hasUnsavedWork = () => false;
  #closing = new AbortController();
  #view = loading;
  #sources = [];
  #root;

  constructor(root) {
    this.#root = root;
  }

  get closed() {
    return this.#closing.signal;
  }

  close() {
    this.#closing.abort();
  }

  show(view) {
    this.#view = view;
    this.redraw();
  }

  redraw() {
    if (this.closed.aborted) return;
    render(this.#root, this.#view());
    const heading = this.#root.querySelector("h1")?.textContent;
    document.title = heading ? `${heading} · Steppe` : "Steppe";
  }

  /** Keep a choice in the address, so that it can be shared and outlives a reload. */
  setQuery(name, value) {
    if (value) this.query.set(name, value);
    else this.query.delete(name);
    const search = this.query.size ? `?${this.query}` : "";
    history.replaceState(null, "", location.pathname + search);
  }

  /** Read something once, waiting out any outage. Throws if it is refused or the page closes. */
  async load(read) {
    for (;;) {
      const result = await settled(read());
      this.closed.throwIfAborted();
      if (!(result instanceof ApiError)) return result;
      if (!result.isOutage) throw result;
      this.show(() => problem(result));
      await pause(RETRY_MS, this.closed);
    }
  }

  /** Show `view(data)` and keep it current. Through an outage the last data stays, marked. */
  live(source, view) {
    let [data, error] = [null, null];
    this.show(() => {
      if (!data) return error ? problem(error) : loading();
      return [error && disconnected(error), view(data)];
    });
    this.follow(source, (result) => {
      error = result instanceof ApiError ? result : null;
      if (!error) data = result;
      else if (!error.isOutage) data = null;
      // The token may have ended, which calls for other advice.
      if (error?.status === 403) settled(identify()).then(() => this.redraw());
    });
  }

  /** Hand each result, or its ApiError, to `take`, and then redraw. */
  follow(source, take) {
    const live = new Live(source);
    this.#sources.push(live);
    live.run(this.closed, (result) => {
      take(result);
      this.redraw();
    });
  }

  refresh() {
    for (const each of this.#sources) each.refresh();
  }
}
