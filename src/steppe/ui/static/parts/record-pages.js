// The list and the editor of a kind of record that an operator keeps, such as policies.
//
// A kind has:
//   noun, title, address    its words, and the address of its list
//   listRoute, route(id)    where its records are listed, and read or written
//   idOf, nameOf(record)
//   searched, columns       for the list, whose first column links to the editor
//   nothing                 the advice for an empty list
//   valuesOf(record)        the form's values, also for the empty record {}
//   bodyOf(values, record)  what to store. The record is the present one, or {} for a new one
//   fields(form, record, choices)
//   loss(record)            what a deletion does
// It may have `createRoute` if the server chooses the ID, `loadChoices()`, `isFixed(record)` for
// one that cannot be changed, and `created(page, answer)` to show something other than the list.

import { ApiError, CONFLICT, call, get, ifPresent, path, put } from "../core/api.js";
import { navigate } from "../core/router.js";
import { act } from "./action.js";
import { button, card, heading, link, linkButton, muted } from "./basics.js";
import { Form } from "./form.js";
import { List } from "./list.js";
import { emptyList } from "./states.js";
import { table } from "./table.js";
import { toast } from "./toast.js";

const UNSUPPORTED = 501;
const MOST_TRIES = 3;

export function listPage(kind) {
  const name = (record) => {
    const text = kind.nameOf(record);
    const editor = kind.address + path`/edit/${kind.idOf(record)}`;
    return kind.isFixed?.(record) ? [text, " ", muted("(built in)")] : link(editor, text);
  };
  const draw = (records) => table(records, { "Name.name": name, ...kind.columns }, kind.idOf);
  const options = { kind: "primary", keys: "c" };
  const actions = linkButton(`New ${kind.noun}`, `${kind.address}/new`, options);
  return (page) => {
    const nothing = emptyList(`No ${kind.title.toLowerCase()}`, kind.nothing);
    const list = new List(page, { route: kind.listRoute, searched: kind.searched });
    page.live(list, (answer) => [
      heading({ title: kind.title, actions }),
      card({}, list.view(answer, draw, nothing)),
    ]);
  };
}

/** With no ID, the page makes a new record. */
export function editorPage(kind) {
  return async (page, id) => {
    const read = () => Promise.all([id ? get(kind.route(id)) : {}, kind.loadChoices?.()]);
    const editor = new Editor(page, kind, id, ...(await page.load(read)));
    if (id) page.checkAccess = () => get(kind.route(id));
    page.show(() => editor.view());
  };
}

class Editor {
  constructor(page, kind, id, record, choices) {
    Object.assign(this, { page, kind, id, record, choices });
    this.form = new Form(page, kind.valuesOf(record));
  }

  view() {
    const { kind, id, form, record } = this;
    const submit = (values) => (id ? this.#update() : this.#create(values));
    const fields = kind.fields(form, id ? record : null, this.choices);
    return [
      heading({
        trail: [link(kind.address, kind.title)],
        title: id ? kind.nameOf(record) : `New ${kind.noun}`,
        actions: id && button("Delete", () => this.#delete(), { kind: "danger" }),
      }),
      form.view(fields, { verb: id ? "Save" : "Create", submit, back: kind.address }),
    ];
  }

  async #create(values) {
    const { kind } = this;
    const body = kind.bodyOf(values, {});
    const route = kind.createRoute ?? kind.route(kind.idOf(body));
    const ifNew = async () => {
      if (!(await ifPresent(get(route)))) return { cas: 0, body };
      throw new ApiError(CONFLICT, `There is a ${kind.noun} of this name already.`);
    };
    const answer = await (kind.createRoute ? put(route, {}, body) : write("PUT", route, ifNew));
    const next = kind.created && (() => kind.created(this.page, answer));
    this.#finish(`Created ${kind.nameOf(answer ?? body)}`, next);
  }

  async #update() {
    const { kind, form } = this;
    await write("PUT", kind.route(this.id), () => this.#merge());
    this.#finish(`Saved ${kind.nameOf({ ...this.record, ...kind.bodyOf(form.values, {}) })}`);
  }

  /** What the user has left alone takes its present value, so that nobody's change is undone. */
  async #merge() {
    const { kind } = this;
    const { values } = this.form;
    const latest = await this.#latest();
    const [before, theirs] = [this.record, latest].map(kind.valuesOf);
    const edited = Object.keys(values).filter((name) => differs(values, before, name));
    const merged = { ...theirs, ...Object.fromEntries(edited.map((name) => [name, values[name]])) };
    const clashes = edited.filter((e) => differs(theirs, before, e) && differs(theirs, values, e));
    this.record = latest;
    this.form.replace(merged);
    if (clashes.length > 0) {
      const present = clashes.map((name) => `${name}:\n${[theirs[name]].flat().join(", ")}`);
      const cause = `Someone has changed this ${kind.noun} meanwhile, so nothing was saved.`;
      const advice = "Save again to replace what it has now, which is this.";
      throw new ApiError(CONFLICT, [`${cause} ${advice}`, ...present].join("\n\n"));
    }
    return { cas: latest.ModifyIndex, body: kind.bodyOf(merged, latest) };
  }

  #delete() {
    const { kind, record } = this;
    const title = `Delete the ${kind.noun} ${kind.nameOf(record)}?`;
    const ifUnchanged = async () => {
      const cas = record.ModifyIndex;
      if ((await this.#latest()).ModifyIndex === cas) return { cas };
      throw new ApiError(CONFLICT, "It has changed meanwhile, and was kept. Reload to see how.");
    };
    return act({ title, text: kind.loss(record), verb: "Delete", danger: true }, async () => {
      await write("DELETE", kind.route(this.id), ifUnchanged);
      this.form.isChanged = false;
      if (!this.page.closed.aborted) navigate(kind.address);
      return `Deleted ${kind.nameOf(record)}`;
    });
  }

  async #latest() {
    const latest = await ifPresent(get(this.kind.route(this.id)));
    if (!latest) throw new ApiError(CONFLICT, `Someone has deleted this ${this.kind.noun}.`);
    return latest;
  }

  #finish(message, next = () => navigate(this.kind.address)) {
    this.form.isChanged = false;
    toast(message);
    if (!this.page.closed.aborted) next();
  }
}

/**
 * `prepare` reads the record, and gives the `body` and the index `cas` that it holds for, or throws
 * what the user must know. It runs again if the record changes before the write arrives.
 */
async function write(method, route, prepare) {
  let { cas, body } = await prepare();
  const send = async (query) => (await call(method, route, { query, body })).body;
  for (let tries = 1; ; tries++) {
    try {
      return await send({ cas });
    } catch (error) {
      // Under a leader of the last release, the read above is the only check there can be.
      if (error.status === UNSUPPORTED) return send({});
      if (error.status !== CONFLICT) throw error;
      const refused = cas;
      ({ cas, body } = await prepare());
      if (cas === refused || tries === MOST_TRIES) throw error;
    }
  }
}

function differs(one, other, name) {
  return JSON.stringify(one[name]) !== JSON.stringify(other[name]);
}

/** The name of a record whose name is its ID: it can be typed only once. */
export function fixedName(form, record) {
  return !record && form.input("Name", "Name", { required: true, maxlength: 128 });
}

export function description(form) {
  return form.input("Description", "Description", { maxlength: 256 });
}
