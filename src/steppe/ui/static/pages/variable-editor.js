// Editing a variable. Every write is a check-and-set, and a conflict can be merged key by key.

import { ApiError, get, path, put, settled } from "../core/api.js";
import { h } from "../core/dom.js";
import { to } from "../core/links.js";
import { navigate } from "../core/router.js";
import { session } from "../core/session.js";
import * as ui from "../parts/basics.js";
import { faultNote, focusFault } from "../parts/fault.js";
import { PairsEditor } from "../parts/pairs-editor.js";
import { toast } from "../parts/toast.js";

export const TRAIL = [ui.link("/ui/variables", "Variables")];

/** After a conflict: the variable as it is now, null if it is gone, or the error of reading it. */
export async function readAgain(name, namespace) {
  const found = await settled(get(path`var/${name}`, { namespace }));
  return found instanceof ApiError && found.status === 404 ? null : found;
}

export function editVariable(page, variable) {
  const editor = new VariableEditor(page, variable);
  page.hasUnsavedWork = () => editor.isChanged;
  if (variable.Path) page.checkAccess = () => readAgain(variable.Path, variable.Namespace);
  page.show(() => editor.view());
}

class VariableEditor {
  isChanged = false;
  isBusy = false;
  fault = null;
  merged = ""; // what the last merge did

  constructor(page, { Path, Namespace, Items, ModifyIndex }) {
    Object.assign(this, { page, path: Path, namespace: Namespace, index: ModifyIndex });
    this.isNew = !Path;
    this.base = new Map(Object.entries(Items)); // what the edit began from
    this.items = new PairsEditor(Items, () => this.#change({}));
    if (this.isNew) this.items.add();
  }

  view() {
    const onsubmit = (event) => {
      event.preventDefault();
      this.#save(this.index);
    };
    const back = this.isNew ? "/ui/variables" : to.variable(this.path, this.namespace);
    const footer = h(
      "footer.inline",
      h("button.button.primary", "Save"),
      ui.linkButton("Cancel", back),
      this.isBusy && h("span.muted", { role: "status" }, "Saving…"),
    );
    const merged = this.merged && h("div.note.warn", { role: "status" }, this.merged);
    const parts = [this.isNew && this.#place(), this.items.view(), faultNote(this.fault), merged];
    const all = h("fieldset.stack", { disabled: this.isBusy }, parts, footer);
    return [
      ui.heading({ trail: TRAIL, title: this.isNew ? "New variable" : `Edit ${this.path}` }),
      ui.card({}, h("form.stack", { onsubmit }, all)),
    ];
  }

  #place() {
    // What was read at the old place says nothing of the new one.
    const move = (changes) => this.#change({ ...changes, index: 0, base: new Map(), merged: "" });
    const oninput = ({ target }) => move({ path: target.value });
    const onchange = ({ target }) => move({ namespace: target.value });
    const box = { required: true, placeholder: "nomad/jobs/web", value: this.path, oninput };
    return h(
      "div.columns",
      ui.field("Path", h("input.mono", box)),
      ui.field("Namespace", ui.select(session.namespaces, { value: this.namespace, onchange })),
    );
  }

  #change(changes) {
    Object.assign(this, changes, { isChanged: true, fault: null });
    this.page.redraw();
  }

  async #save(cas) {
    if (this.isBusy) return;
    Object.assign(this, { isBusy: true, fault: null, merged: "" });
    this.page.redraw();
    this.fault = this.items.fault || (await this.#write(cas));
    if (!this.fault) return;
    this.isBusy = false;
    this.page.redraw();
    focusFault();
  }

  /** Gives the fault, if there is one. */
  async #write(cas) {
    const [name, { namespace }] = [this.path.trim(), this];
    const body = { Items: this.items.map };
    const result = await settled(put(path`var/${name}`, { namespace, cas }, body));
    if (result instanceof ApiError) {
      const isOutdated = result.status === 409 && result.message.startsWith("{");
      return isOutdated ? this.#conflict(await readAgain(name, namespace)) : result;
    }
    this.isChanged = false;
    toast(`Saved ${result.Path}`);
    if (!this.page.closed.aborted) navigate(to.variable(result.Path, result.Namespace));
    return null;
  }

  #conflict(theirs) {
    const small = (label, onclick) => ui.button(label, onclick, { kind: "small" });
    if (!theirs) {
      const text = "Someone deleted this variable meanwhile, so nothing was saved.";
      return ui.inline(
        text,
        small("Create it again", () => this.#save(0)),
      );
    }
    const cause = this.isNew ? "This path is taken" : "Someone changed this variable meanwhile";
    if (theirs instanceof ApiError) return `${cause}, and it cannot be read: ${theirs.message}.`;
    if (theirs.Lock) return "This variable is locked, so nothing was saved.";
    const changes = this.#theirChanges(theirs);
    const told = ({ key, verb, clashes }) => [
      ui.code(key),
      ` was ${verb}${clashes ? ", and you changed it too" : ""}.`,
    ];
    const place = { href: to.variable(theirs.Path, theirs.Namespace), target: "_blank" };
    return h(
      "div.stack",
      h("p", `${cause}, so nothing was saved.`),
      ui.sentences(changes.map(told)),
      ui.inline(
        small("Merge", () => this.#merge(theirs)),
        small("Overwrite it", () => this.#save(theirs.ModifyIndex)),
        h("a", place, "See what it holds"),
      ),
    );
  }

  /** Those that the edit lacks. */
  #theirChanges({ Items }) {
    const [mine, theirs] = [this.items.map, Items].map((each) => new Map(Object.entries(each)));
    const verb = (key) => (!theirs.has(key) ? "removed" : this.base.has(key) ? "changed" : "added");
    return [...new Set([...this.base.keys(), ...theirs.keys()])]
      .filter((key) => ![this.base.get(key), mine.get(key)].includes(theirs.get(key)))
      .map((key) => ({
        key,
        value: theirs.get(key),
        verb: verb(key),
        clashes: mine.get(key) !== this.base.get(key),
      }));
  }

  /** Into the form, for the user to look at and save. */
  #merge(theirs) {
    const { false: taken = [], true: kept = [] } = Object.groupBy(
      this.#theirChanges(theirs),
      (each) => each.clashes,
    );
    for (const { key, value } of taken) this.items.set(key, value);
    const told = (start, changes) =>
      changes.length > 0 ? `${start} ${changes.map((each) => each.key).join(", ")}. ` : "";
    this.#change({
      base: new Map(Object.entries(theirs.Items)),
      index: theirs.ModifyIndex,
      merged: `${told("Took their", taken)}${told("Kept your", kept)}Nothing is saved yet.`,
    });
    document.querySelector("main .button.primary").focus();
  }
}
