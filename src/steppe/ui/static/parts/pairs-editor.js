// Editing a map of text, as rows of a key and a value.

import { h } from "../core/dom.js";
import { button } from "./basics.js";

export class PairsEditor {
  #made = 0;

  constructor(map, onChange) {
    this.onChange = onChange;
    this.rows = Object.entries(map).map(([key, value]) => this.#row(key, value));
  }

  get map() {
    return Object.fromEntries(this.#filled().map((row) => [keyOf(row), valueOf(row)]));
  }

  /** What keeps the rows from being a map, if anything does. */
  get fault() {
    const keys = this.#filled().map(keyOf);
    if (keys.includes("")) return "A value has no key. Name it, or remove its row.";
    const twice = keys.find((key, position) => keys.indexOf(key) !== position);
    return twice && `The key "${twice}" is there twice. Rename or remove one.`;
  }

  add() {
    this.rows.push(this.#row("", ""));
  }

  /** Undefined removes the key. */
  set(key, value) {
    const at = this.rows.findIndex((row) => keyOf(row) === key);
    const replacement = value === undefined ? [] : [this.#row(key, value)];
    this.rows.splice(at < 0 ? this.rows.length : at, 1, ...replacement);
  }

  view() {
    const add = () => {
      this.add();
      this.onChange();
      document.querySelector(".pair:last-of-type input").focus();
    };
    const rows = this.rows.map((row) => this.#view(row));
    return h("div.pairs", rows, button("Add a key", add, { kind: "small", repeats: true }));
  }

  #row(key, value) {
    return { id: this.#made++, key, value: asShown(value), originalKey: key, original: value };
  }

  #filled() {
    return this.rows.filter(({ key, value }) => key.trim() || value);
  }

  #view(row) {
    const control = (name, label) => ({
      "aria-label": label,
      placeholder: label,
      spellcheck: "false",
      autocomplete: "off",
      value: row[name],
      oninput: ({ target }) => {
        row[name] = target.value;
        this.onChange();
      },
    });
    const remove = () => {
      this.rows = this.rows.filter((each) => each !== row);
      this.onChange();
    };
    return h(
      "div.pair",
      { key: row.id },
      h("input.mono", control("key", "Key")),
      h("textarea.mono", { rows: 1, ...control("value", "Value") }),
      button("Remove", remove, { "aria-label": `Remove ${row.key}` }),
    );
  }
}

/** Spaces around a typed key are a slip. A stored key stays as it is. */
function keyOf({ key, originalKey }) {
  return key === originalKey ? key : key.trim();
}

/** A text box knows only one kind of line end. */
function asShown(text) {
  return text.replace(/\r\n?/g, "\n");
}

/** An untouched value stays exactly as it was, and an edited one keeps its CRLF. */
function valueOf({ value, original }) {
  if (value === asShown(original)) return original;
  return original.includes("\r\n") ? value.replaceAll("\n", "\r\n") : value;
}
