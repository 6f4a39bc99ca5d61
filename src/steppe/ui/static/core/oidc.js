// Signing in through an OIDC provider, which sends the browser back with a code.

import { ApiError, get, put, storedToken } from "./api.js";
import { randomText } from "./bytes.js";

const ATTEMPT_KEY = "steppe.oidc"; // in the storage of this tab alone
const CALLBACK_PATH = "/ui/settings/tokens";

export const oidc = { methods: null, redirectUri: location.origin + CALLBACK_PATH };

export async function loadOidcMethods() {
  const methods = await get("acl/auth-methods");
  oidc.methods = methods.filter((each) => each.Type === "OIDC").map((each) => each.Name);
}

export async function beginOidc(method) {
  const request = {
    AuthMethodName: method,
    RedirectURI: oidc.redirectUri,
    ClientNonce: randomText(),
  };
  const { AuthURL } = await put("acl/oidc/auth-url", {}, request);
  if (!/^https?:\/\//i.test(AuthURL)) throw new ApiError(400, "the provider has no web address");
  const from = location.pathname + location.search;
  sessionStorage.setItem(ATTEMPT_KEY, JSON.stringify({ request, from }));
  location.assign(AuthURL);
}

export function isBackFromProvider() {
  const query = new URLSearchParams(location.search);
  return location.pathname === CALLBACK_PATH && (query.has("code") || query.has("error"));
}

/** Exchange the code for a token, and go back to the page where the user began. */
export async function completeOidc() {
  const query = new URLSearchParams(location.search);
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT_KEY));
  sessionStorage.removeItem(ATTEMPT_KEY);
  history.replaceState(null, "", attempt?.from ?? CALLBACK_PATH);
  if (!attempt) throw new ApiError(403, "it was not begun in this tab");
  if (query.has("error")) {
    const cause = query.get("error_description") ?? query.get("error");
    throw new ApiError(403, `the provider answered "${cause}"`);
  }
  const body = { ...attempt.request, State: query.get("state"), Code: query.get("code") };
  storedToken.set((await put("acl/oidc/complete-auth", {}, body)).SecretID);
}
