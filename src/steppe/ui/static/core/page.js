// What a page is given: a place to draw, its query, and data that stays current until it closes.

import { disconnected, editHidden, loading, problem } from "../parts/states.js";
import { ApiError, settled, storedToken } from "./api.js";
import { pause } from "./connections.js";
import { render } from "./dom.js";
import { Live } from "./live.js";
import { identify, session } from "./session.js";

const RETRY_MS = 2000;

export class Page {
  query = new URLSearchParams(location.search);
  hasUnsavedWork = () => false;
  checkAccess = () => null; // reads what is being edited, and may give an ApiError
  #isHidden = false;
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
    render(this.#root, this.#isHidden ? editHidden() : this.#view());
    const heading = this.#root.querySelector("h1")?.textContent;
    document.title = heading ? `${heading} · Steppe` : "Steppe";
  }

  /** After a change of token: an edit is kept, but shown only to a token that may see it. */
  async reconsider() {
    const token = storedToken.get();
    this.#isHidden ||= session.aclEnabled && !token;
    this.redraw();
    await settled(identify());
    const checked = token && session.token && (await settled(Promise.resolve(this.checkAccess())));
    if (token !== storedToken.get()) return;
    this.#isHidden = session.aclEnabled && (!session.token || checked?.status === 403);
    this.redraw();
    this.refresh();
  }

  /** Keep a choice in the address, so that it can be shared and outlives a reload. */
  setQuery(name, value) {
    if (value) this.query.set(name, value);
    else this.query.delete(name);
    const search = this.query.size ? `?${this.query}` : "";
    history.replaceState(history.state, "", location.pathname + search);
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
