// A list that the server filters and pages, so that its size does not matter to the browser.

import { h } from "../core/dom.js";
import { button, muted, select, shortcut } from "./basics.js";
import { empty } from "./states.js";

const TYPING_MS = 250;

export const quoted = JSON.stringify;

export class List {
  #tokens = []; // of each page after the first, up to the present one
  #wasNarrowed = false; // then the toolbar stays, or clearing the text could take the focus away
  #typing;

  /**
   * `searched` names the fields that the text box looks in, and `statuses` maps each choice of
   * status to its filter. `unsearched` is a filter that holds until the user types something.
   */
  constructor(page, { route, query = {}, size = 50, searched, statuses, unsearched }) {
    Object.assign(this, { page, route, query, size, searched, statuses, unsearched });
  }

  get search() {
    return this.page.query.get("search") ?? "";
  }

  get status() {
    const asked = this.page.query.get("status");
    return Object.hasOwn(this.statuses ?? {}, asked) ? asked : "";
  }

  watch = () => {
    const filters = [this.#searchFilter() ?? this.unsearched, this.statuses?.[this.status]];
    const filter = filters.flatMap((each) => (each ? `(${each})` : [])).join(" and ");
    const paging = { per_page: this.size, next_token: this.#tokens.at(-1) };
    return { route: this.route, query: { ...this.query, ...paging, filter } };
  };

  /** `draw` shows a page of records, and `nothing` stands in when there are none at all. */
  view({ body, nextToken }, draw, nothing) {
    const isNarrowed = this.search || this.status || this.#tokens.length > 0;
    const noMatch = empty("Nothing matches", "Change the filter, or go back a page.");
    return [
      (body.length > 0 || isNarrowed || this.#wasNarrowed) && this.#toolbar(),
      body.length > 0 ? draw(body) : isNarrowed ? noMatch : nothing,
      pager(this.#tokens.length, nextToken, (step) => this.#turn(step, nextToken)),
    ];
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
    const status = {
      "aria-label": "Status",
      value: this.status,
      onchange: ({ target }) => this.#narrow("status", target.value, 0),
    };
    const choices = this.statuses && [["", "Any status"], ...Object.keys(this.statuses)];
    const controls = [h("input", box), choices && select(choices, status)];
    return h("div.toolbar", { key: "toolbar" }, controls);
  }

  #narrow(name, value, delay) {
    this.page.setQuery(name, value);
    this.#tokens = [];
    this.#wasNarrowed = true;
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.page.refresh(), delay);
  }

  #turn(step, nextToken) {
    if (step < 0) this.#tokens.pop();
    else if (this.#tokens.at(-1) !== nextToken) this.#tokens.push(nextToken);
    this.page.refresh();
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
    button("Previous page", () => turn(-1), { kind: "small", keys: "[", disabled: position === 0 }),
    button("Next page", () => turn(1), { kind: "small", keys: "]", disabled: !hasNext }),
  );
}
