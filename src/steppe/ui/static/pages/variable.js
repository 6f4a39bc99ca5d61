// One variable: reading and deleting it.

import { ApiError, get, path, remove, settled } from "../core/api.js";
import { to } from "../core/links.js";
import { navigate } from "../core/router.js";
import { homeNamespace } from "../core/session.js";
import { act } from "../parts/action.js";
import * as ui from "../parts/basics.js";
import { pairsTable } from "../parts/table.js";
import { editVariable, readAgain, TRAIL } from "./variable-editor.js";

const CONFLICT = 409;

export function newVariablePage(page) {
  editVariable(page, { Path: "", Namespace: homeNamespace(), Items: {}, ModifyIndex: 0 });
}

export async function variablePage(page, name, namespace, isEditing) {
  const route = path`var/${name}`;
  const query = { namespace: namespace ?? page.query.get("namespace") };
  if (isEditing) return editVariable(page, await page.load(() => get(route, query)));
  let isRevealed = false;
  const toggle = () => {
    isRevealed = !isRevealed;
    page.redraw();
  };
  page.live({ watch: () => ({ route, query }) }, ({ body: variable }) => {
    const { Path, Namespace, Items, ModifyTime } = variable;
    const masked = Object.fromEntries(Object.keys(Items).map((key) => [key, "••••••••"]));
    const label = isRevealed ? "Hide values" : "Show values";
    const reveal = ui.button(label, toggle, {
      kind: "small",
      repeats: true,
      keys: "v",
      key: "reveal",
    });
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
    const result = await settled(remove(path`var/${Path}`, query));
    const isGone = result?.status === CONFLICT && (await checkGone(Path, Namespace));
    if (result instanceof ApiError && !isGone) throw result;
    navigate("/ui/variables");
    return isGone ? `${Path} is gone: someone else has deleted it` : `Deleted ${Path}`;
  });
}

/** True, or it throws why a variable that is still there was not deleted. */
async function checkGone(name, namespace) {
  const found = await readAgain(name, namespace);
  if (!found) return true;
  if (found instanceof ApiError) throw found;
  const cause = found.Lock ? "It is locked" : "It has changed meanwhile";
  throw new ApiError(CONFLICT, `${cause}, and was kept. Look at it again.`);
}
