// A list that the server filters and pages, so that its size does not matter to the browser.

import { h } from "../core/dom.js";
import { button, muted, select, shortcut } from "./basics.js";
import { empty } from "./states.js";

const TYPING_MS = 250;

export const quoted = JSON.stringify;

const BY_AGE = {
  newest: ["Newest first", { reverse: true }],
  oldest: ["Oldest first", { reverse: false }],
};

/** Its filter, order and page are in the address, so Back, a reload and a link all keep them. */
export class List {
  #wasNarrowed = false; // then the toolbar stays, or clearing the text could take the focus away
  #typing;

  /**
   * `searched` names the fields that the text box looks in, and `statuses` maps each choice of
   * status to its filter. `unsearched` is a filter that holds until the user types something.
   * `orders` maps a word to a label and a query, and the first is the usual one.
   */
  constructor(page, { query = {}, orders = query.reverse && BY_AGE, ...options }) {
    Object.assign(this, { page, query, orders, size: 50, statusName: "Status" });
    for (const [name, value] of Object.entries(options)) this[name] = value ?? this[name];
  }

  get search() {
    return this.page.query.get("search") ?? "";
  }

  get status() {
    return this.#choice(this.statusName.toLowerCase(), this.statuses);
  }

  get order() {
    return this.#choice("sort", this.orders) || Object.keys(this.orders || {})[0];
  }

  /** The token of the present page, and its position from 0. */
  get #place() {
    const token = this.page.query.get("from");
    return {
      token,
      position: token ? Math.max(parseInt(this.page.query.get("page")) || 0, 2) - 1 : 0,
    };
  }

  watch = () => {
    const filters = [this.#searchFilter() ?? this.unsearched, this.statuses?.[this.status]];
    const filter = filters.flatMap((each) => (each ? `(${each})` : [])).join(" and ");
    const paging = { per_page: this.size, next_token: this.#place.token };
    const order = this.order && this.orders[this.order][1];
    return { route: this.route, query: { ...this.query, ...order, ...paging, filter } };
  };

  /** `draw` shows a page of records, and `nothing` stands in when there are none at all. */
  view({ body, nextToken }, draw, nothing) {
    const { position } = this.#place;
    const isNarrowed = this.search || this.status || position > 0;
    const noMatch = empty("Nothing matches", "Change the filter, or go back a page.");
    return [
      (body.length > 0 || isNarrowed || this.#wasNarrowed) && this.#toolbar(),
      body.length > 0 ? draw(body) : isNarrowed ? noMatch : nothing,
      pager(position, nextToken, (step) => this.#turn(step, nextToken)),
    ];
  }

  #choice(name, choices) {
    const asked = this.page.query.get(name);
    return Object.hasOwn(choices || {}, asked) ? asked : "";
  }

  #searchFilter() {
    const text = this.search.trim();
    if (!text) return null;
    const pattern = quoted(`(?i)${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}`);
    return this.searched.map((name) => `${name} matches ${pattern}`).join(" or ");
  }

  #toolbar() {
    const box = {
      type: "search",
      placeholder: "Filter",
      "aria-label": "Filter the list",
      maxlength: 100,
      value: this.search,
      oninput: ({ target }) => this.#narrow("search", target.value, TYPING_MS),
      ...shortcut("f"),
    };
    const menu = (label, value, choices) => {
      const onchange = ({ target }) => this.#narrow(label.toLowerCase(), target.value, 0);
      return select(choices, { key: label, "aria-label": label, value, onchange });
    };
    const { statusName } = this;
    const statuses = Object.keys(this.statuses ?? {}).map((each) => [each, each.replace("-", " ")]);
    const any = ["", `Any ${statusName.toLowerCase()}`];
    const orders = Object.entries(this.orders || {}).map(([word, [label]]) => [word, label]);
    return h(
      "div.toolbar",
      { key: "toolbar" },
      h("input", box),
      statuses.length > 0 && menu(statusName, this.status, [any, ...statuses]),
      orders.length > 0 && menu("Sort", this.order, orders),
    );
  }

  #narrow(name, value, delay) {
    this.page.setQuery(name, value);
    this.#go([]);
    this.#wasNarrowed = true;
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.page.refresh(), delay);
  }

  /** A token leads only forwards. Those of earlier pages are in the history, which a link lacks. */
  #turn(step, nextToken) {
    const { token, position } = this.#place;
    const known = history.state?.tokens ?? [];
    const tokens = Array.from({ length: position }, (_, at) => known[at]).fill(token, -1);
    if (step > 0 && nextToken !== token) tokens.push(nextToken);
    if (step < 0) tokens.pop();
    this.#go(tokens.at(-1) ? tokens : []);
    this.page.refresh();
  }

  /** To the last of these tokens, one for each page after the first. */
  #go(tokens) {
    history.replaceState({ tokens }, "");
    this.page.setQuery("from", tokens.at(-1));
    this.page.setQuery("page", tokens.length > 0 && tokens.length + 1);
  }
}

/** Choices of status, each of which tests one field. */
export function statusesIn(name, values) {
  return Object.fromEntries(values.map((each) => [each, `${name} == ${quoted(each)}`]));
}

export function pager(position, hasNext, turn) {
  if (position === 0 && !hasNext) return null;
  return h(
    "footer.pager",
    muted(`Page ${position + 1}`),
    button("Previous page", () => turn(-1), {
      kind: "small",
      keys: "[",
      repeats: true,
      disabled: position === 0,
    }),
    button("Next page", () => turn(1), {
      kind: "small",
      keys: "]",
      repeats: true,
      disabled: !hasNext,
    }),
  );
}
