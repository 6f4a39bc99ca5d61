// Finding anything by part of its name or the start of its ID.

import { ApiError, put, settled } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { short } from "../core/format.js";
import { to } from "../core/links.js";
import { navigate } from "../core/router.js";
import { session } from "../core/session.js";
import { openDialog } from "./dialog.js";
import { explained } from "./fault.js";

const TYPING_MS = 200;
const MOST_OF_A_KIND = 6;
const START_OF_ID = /^[0-9a-f][0-9a-f-]+$/;

const inJob = ([namespace, job]) => [to.job(job, namespace), `${job} in ${namespace}`];
// For each context: its noun, and a match's address and detail.
const BY_NAME = {
  jobs: ["Job", ([namespace, job]) => [to.job(job, namespace), namespace]],
  nodes: ["Node", ([id]) => [to.node(id), short(id)]],
  vars: ["Variable", ([namespace, name]) => [to.variable(name, namespace), namespace]],
  services: ["Service", inJob],
  groups: ["Group", inJob],
  tasks: ["Task", inJob],
  allocs: ["Allocation", ([, id]) => [to.allocation(id), short(id)]],
};
const BY_ID = {
  allocs: ["Allocation", to.allocation],
  nodes: ["Node", to.node],
  deployment: ["Deployment", to.deployment],
  evals: ["Evaluation", to.evaluation],
};

export function showSearch() {
  openDialog("Search", "search", (dialog) => new Search(dialog).draw());
}

class Search {
  matches = [];
  chosen = 0;
  advice = "Type part of a name, or the start of an ID.";
  #answered = ""; // the text that `matches` is for
  #typing;

  constructor(dialog) {
    this.dialog = dialog;
  }

  draw() {
    const box = {
      role: "combobox",
      placeholder: "Jobs, allocations, nodes, variables…",
      "aria-label": "Search",
      "aria-controls": "matches",
      "aria-expanded": true,
      "aria-activedescendant": this.matches.length > 0 && `match-${this.chosen}`,
      oninput: ({ target }) => this.#typed(target),
      onkeydown: (event) => this.#steer(event),
    };
    const options = this.matches.map((each, position) => this.#option(each, position));
    const list = h("ul", { id: "matches", role: "listbox", "aria-label": "Matches" }, options);
    render(this.dialog, [h("input", box), options.length > 0 ? list : h("p.muted", this.advice)]);
    this.dialog.querySelector("[aria-selected]")?.scrollIntoView({ block: "nearest" });
  }

  #option({ noun, name, href, detail }, position) {
    const props = {
      id: `match-${position}`,
      role: "option",
      "aria-selected": position === this.chosen,
      onclick: () => this.#open(href),
    };
    return h("li", props, h("span.muted", noun), h("b", name), h("span.muted", detail));
  }

  #typed(input) {
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.#search(input), TYPING_MS);
  }

  async #search(input) {
    const text = input.value.trim();
    const found = text.length < 2 ? [] : await settled(find(text));
    if (text !== input.value.trim()) return;
    [this.matches, this.chosen, this.#answered] = [found instanceof ApiError ? [] : found, 0, text];
    if (found instanceof ApiError) this.advice = explained(found);
    else if (text.length < 2) this.advice = "Type at least two characters.";
    else this.advice = "Nothing matches. Try fewer letters, or another namespace.";
    this.draw();
  }

  #steer(event) {
    if (event.key === "Enter") {
      event.preventDefault();
      return this.#openChosen(event.target);
    }
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (this.matches.length === 0 || !step) return;
    event.preventDefault();
    this.chosen = (this.chosen + step + this.matches.length) % this.matches.length;
    this.draw();
  }

  /** The matches on show may still be those of an earlier text. */
  async #openChosen(input) {
    const isAnswered = () => this.#answered === input.value.trim();
    clearTimeout(this.#typing);
    if (!isAnswered()) await this.#search(input);
    const match = isAnswered() && this.dialog.open && this.matches[this.chosen];
    if (match) this.#open(match.href);
  }

  #open(href) {
    this.dialog.close();
    navigate(href);
  }
}

async function find(text) {
  const query = { namespace: session.namespace };
  const [named, numbered] = await Promise.all([
    put("search/fuzzy", query, { Text: text, Context: "all" }),
    START_OF_ID.test(text) && put("search", query, { Prefix: text, Context: "all" }),
  ]);
  const some = (answer, context) => answer.Matches?.[context]?.slice(0, MOST_OF_A_KIND) ?? [];
  const byName = Object.entries(BY_NAME).flatMap(([context, [noun, place]]) =>
    some(named, context).map(({ ID, Scope }) => {
      const [href, detail] = place(Scope);
      return { noun, name: ID, href, detail };
    }),
  );
  const byId = Object.entries(BY_ID).flatMap(([context, [noun, place]]) =>
    some(numbered, context).map((id) => ({ noun, name: id, href: place(id) })),
  );
  return [...byName, ...byId];
}
