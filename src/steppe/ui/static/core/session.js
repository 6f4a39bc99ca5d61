// Who is looking, and at which namespace.

import { ApiError, get, put, settled, storedToken, tokenEvents } from "./api.js";

export const ALL = "*";
const NAMESPACE_KEY = "steppe.namespace";

export const session = {
  aclEnabled: false,
  hasRights: false,
  token: null, // the record, which holds no secret
  isRejected: false, // a token is stored, and the cluster does not know it
  namespaces: [],
  namespace: localStorage.getItem(NAMESPACE_KEY) ?? ALL,
};

const events = new EventTarget();

/** Called when the token changes, in this tab or another. */
export function onSessionChange(listener) {
  events.addEventListener("change", () => listener());
}

export function onIdentified(listener) {
  events.addEventListener("identified", () => listener());
}

addEventListener("storage", ({ key }) => {
  if (key === storedToken.key) events.dispatchEvent(new Event("change"));
});

tokenEvents.addEventListener("rejected", ({ detail }) => {
  Object.assign(session, { token: null, isRejected: true, hasRights: detail.HasRights });
  events.dispatchEvent(new Event("identified"));
});

export async function identify() {
  const { Enabled, HasRights, Token } = await get("acl/status");
  const listed = HasRights ? await settled(get("namespaces")) : [];
  const names = listed instanceof ApiError ? [] : listed.map((each) => each.Name);
  const wanted = new URLSearchParams(location.search).get("namespace") ?? session.namespace;
  Object.assign(session, {
    aclEnabled: Enabled,
    hasRights: HasRights,
    token: Token,
    isRejected: Enabled && !Token && Boolean(storedToken.get()),
    namespaces: names,
    namespace: names.includes(wanted) ? wanted : ALL,
  });
  events.dispatchEvent(new Event("identified"));
}

export function chooseNamespace(name) {
  session.namespace = name;
  localStorage.setItem(NAMESPACE_KEY, name);
}

/** Where something new goes, unless the user says otherwise. */
export function homeNamespace() {
  if (session.namespace !== ALL) return session.namespace;
  return session.namespaces.includes("default") ? "default" : (session.namespaces[0] ?? "default");
}

export async function signIn(secret) {
  const fitsHeader = /^[!-~]+$/.test(secret);
  if (!(fitsHeader && (await get("acl/status", {}, { token: secret })).Token)) {
    throw new ApiError(403, "That token is unknown or has expired. Give its secret ID.");
  }
  storedToken.set(secret);
  events.dispatchEvent(new Event("change"));
}

export function signOut() {
  storedToken.clear();
  events.dispatchEvent(new Event("change"));
}

export async function exchangeOneTimeToken(secret) {
  const { Token } = await put("acl/token/onetime/exchange", {}, { OneTimeSecretID: secret });
  storedToken.set(Token.SecretID);
}
