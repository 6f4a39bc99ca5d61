// Pages show the first characters of an ID, so an address may be written with only those.

import { ApiError, put } from "./api.js";

const CONTEXTS = {
  allocations: "allocs",
  clients: "nodes",
  deployments: "deployment",
  evaluations: "evals",
};
const SHORT_ID = /^\/ui\/(\w+)\/([0-9a-f][0-9a-f-]{1,34})(\/.*)?$/;

/** Puts the whole ID in the address, if it begins just one. */
export async function expandShortId(page) {
  const [, section, start, rest = ""] = SHORT_ID.exec(location.pathname) ?? [];
  if (!Object.hasOwn(CONTEXTS, section)) return;
  const context = CONTEXTS[section];
  const { Matches } = await put("search", { namespace: "*" }, { Prefix: start, Context: context });
  const ids = Matches[context] ?? [];
  page.closed.throwIfAborted();
  if (ids.length > 1) throw new ApiError(300, `several IDs begin with "${start}"`);
  if (ids.length === 0) return;
  history.replaceState(null, "", `/ui/${section}/${ids[0]}${rest}${location.search}`);
}
