// A form on a page of its own. What is typed outlives a refusal, an outage and a new sign-in.

import { ApiError, CONFLICT, settled } from "../core/api.js";
import { h } from "../core/dom.js";
import { card, field, linkButton, select } from "./basics.js";
import { faultNote, focusFault } from "./fault.js";

export class Form {
  isChanged = false;
  #page;
  #fault = null;
  #isBusy = false;
  #revision = 0; // a checkbox ignores its attribute once clicked, so it is made anew

  constructor(page, values) {
    [this.#page, this.values] = [page, values];
    page.hasUnsavedWork = () => this.isChanged;
  }

  set(name, value) {
    this.values = { ...this.values, [name]: value };
    this.isChanged = true;
    // A conflict stays in view, since it shows what the user is merging.
    if (this.#fault?.status !== CONFLICT) this.#fault = null;
    this.#page.redraw();
  }

  /** Show values that the user has not typed. */
  replace(values) {
    this.values = values;
    this.#revision++;
  }

  input(name, label, { hint, ...props } = {}) {
    return field(label, h("input", { ...this.#bound(name), autocomplete: "off", ...props }), hint);
  }

  textarea(name, label, { hint, ...props } = {}) {
    const own = { ...this.#bound(name), spellcheck: "false", rows: 6 };
    return field(label, h("textarea.mono", { ...own, ...props }), hint);
  }

  select(name, label, options, { hint } = {}) {
    return field(label, select(options, { ...this.#bound(name), "aria-label": label }), hint);
  }

  /** For a value that is a sorted list. Each option is a value and its label. */
  checkboxes(name, label, options, whenNone) {
    const box = ([value, text]) => {
      const onchange = ({ target }) => {
        const others = this.values[name].filter((each) => each !== value);
        this.set(name, target.checked ? [...others, value].sort() : others);
      };
      const props = { type: "checkbox", checked: this.values[name].includes(value), onchange };
      return h("label", { key: `${value} ${this.#revision}` }, h("input", props), text);
    };
    const boxes = options.length > 0 ? options.map(box) : h("span.muted", whenNone);
    return h("fieldset.choices", { key: name }, h("legend", label), h("div", boxes));
  }

  /** `submit` may throw an ApiError, which is then shown. */
  view(fields, { verb, submit, back }) {
    const onsubmit = (event) => {
      event.preventDefault();
      if (!this.#isBusy) this.#submit(submit);
    };
    const buttons = [h("button.button.primary", verb), linkButton("Cancel", back)];
    const busy = this.#isBusy && h("span.muted", { role: "status" }, "Waiting for the agent…");
    const content = [fields, faultNote(this.#fault), h("footer.inline", buttons, busy)];
    const all = h("fieldset.stack", { disabled: this.#isBusy }, content);
    return card({ key: "form" }, h("form.page-form", { onsubmit }, all));
  }

  #bound(name) {
    const oninput = ({ target }) => this.set(name, target.value);
    return { value: this.values[name], oninput };
  }

  async #submit(submit) {
    [this.#isBusy, this.#fault] = [true, null];
    this.#page.redraw();
    const result = await settled(submit(this.values));
    [this.#isBusy, this.#fault] = [false, result instanceof ApiError ? result : null];
    this.#page.redraw();
    focusFault();
  }
}
