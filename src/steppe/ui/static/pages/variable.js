// One variable: reading, editing and deleting it. Every write is a check-and-set.

import { ApiError, get, path, put, remove, settled } from "../core/api.js";
import { h } from "../core/dom.js";
import { to } from "../core/links.js";
import { navigate } from "../core/router.js";
import { homeNamespace, session } from "../core/session.js";
import { act, explained } from "../parts/action.js";
import * as ui from "../parts/basics.js";
import { PairsEditor } from "../parts/pairs-editor.js";
import { pairsTable } from "../parts/table.js";
import { toast } from "../parts/toast.js";

const CONFLICT = 409;
const TRAIL = [ui.link("/ui/variables", "Variables")];

export function newVariablePage(page) {
  edit(page, { Path: "", Namespace: homeNamespace(), Items: {}, ModifyIndex: 0 });
}

export async function variablePage(page, name, namespace, isEditing) {
  const route = path`var/${name}`;
  const query = { namespace: namespace ?? page.query.get("namespace") };
  if (isEditing) return edit(page, await page.load(() => get(route, query)));
  let isRevealed = false;
  const toggle = () => {
    isRevealed = !isRevealed;
    page.redraw();
  };
  page.live({ watch: () => ({ route, query }) }, ({ body: variable }) => {
    const { Path, Namespace, Items, ModifyTime } = variable;
    const masked = Object.fromEntries(Object.keys(Items).map((key) => [key, "••••••••"]));
    const label = isRevealed ? "Hide values" : "Show values";
    const reveal = ui.button(label, toggle, { kind: "small", keys: "v", key: "reveal" });
    const actions = [
      ui.linkButton("Edit", `${to.variable(Path, Namespace)}/edit`, { keys: "e" }),
      ui.button("Delete", () => destroy(variable), { kind: "danger" }),
    ];
    return [
      ui.heading({ trail: TRAIL, title: Path, actions }),
      ui.card({}, ui.facts({ Namespace, Modified: ui.when(ModifyTime) })),
      ui.card({ title: "Items", actions: reveal }, pairsTable(isRevealed ? Items : masked)),
    ];
  });
}

function destroy({ Path, Namespace, ModifyIndex }) {
  const text = "Its values cannot be brought back, and templates that read it lose them.";
  return act({ title: `Delete ${Path}?`, text, verb: "Delete", danger: true }, async () => {
    const query = { namespace: Namespace, cas: ModifyIndex };
    await remove(path`var/${Path}`, query).catch((error) => {
      if (error.status !== CONFLICT) throw error;
      throw new ApiError(CONFLICT, "It has changed meanwhile, and was kept. Look at it again.");
    });
    navigate("/ui/variables");
    return `Deleted ${Path}`;
  });
}

function edit(page, variable) {
  const editor = new VariableEditor(page, variable);
  page.hasUnsavedWork = () => editor.isChanged;
  page.show(() => editor.view());
}

class VariableEditor {
  isChanged = false;
  fault = null;

  constructor(page, { Path, Namespace, Items, ModifyIndex }) {
    Object.assign(this, { page, path: Path, namespace: Namespace, index: ModifyIndex });
    this.isNew = !Path;
    this.items = new PairsEditor(Items, () => this.#change({}));
    if (this.isNew) this.items.add();
  }

  view() {
    const onsubmit = (event) => {
      event.preventDefault();
      this.#save(this.index);
    };
    const back = this.isNew ? "/ui/variables" : to.variable(this.path, this.namespace);
    const buttons = [h("button.button.primary", "Save"), ui.linkButton("Cancel", back)];
    const fields = [this.isNew && this.#place(), this.items.view()];
    return [
      ui.heading({ trail: TRAIL, title: this.isNew ? "New variable" : `Edit ${this.path}` }),
      this.fault && h("div.note.bad", { role: "alert" }, this.fault),
      ui.card({}, h("form.stack", { onsubmit }, fields, h("footer.inline", buttons))),
    ];
  }

  #place() {
    const oninput = ({ target }) => this.#change({ path: target.value.trim() });
    const onchange = ({ target }) => this.#change({ namespace: target.value });
    const box = { required: true, placeholder: "nomad/jobs/web", oninput };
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
    this.fault = this.items.fault;
    if (this.fault) return this.page.redraw();
    const query = { namespace: this.namespace, cas };
    const result = await settled(put(path`var/${this.path}`, query, { Items: this.items.map }));
    if (result instanceof ApiError) {
      const isOutdated = result.status === CONFLICT && result.message.startsWith("{");
      this.fault = isOutdated ? this.#conflict(JSON.parse(result.message)) : explained(result);
      return this.page.redraw();
    }
    this.isChanged = false;
    toast(`Saved ${result.Path}`);
    if (!this.page.closed.aborted) navigate(to.variable(result.Path, result.Namespace));
  }

  #conflict({ ModifyIndex }) {
    const change = ModifyIndex ? "changed" : "deleted";
    const cause = this.isNew ? "This path is taken" : `Someone ${change} this variable meanwhile`;
    const theirs = { href: to.variable(this.path, this.namespace), target: "_blank" };
    return ui.inline(
      `${cause}, so nothing was saved.`,
      ModifyIndex > 0 && h("a", theirs, "See what it holds"),
      ui.button("Overwrite it", () => this.#save(ModifyIndex), { kind: "small" }),
    );
  }
}
