// Calls to the agent's public API. The token travels only in a header.

const PATIENCE_MS = 30_000;

export const CONFLICT = 409;

export const storedToken = {
  key: "steppe.token",
  get: () => localStorage.getItem(storedToken.key) ?? "",
  set: (secret) => localStorage.setItem(storedToken.key, secret),
  clear: () => localStorage.removeItem(storedToken.key),
};

/** Told of "rejected", with the answer of `acl/status`, when the stored token has ended. */
export const tokenEvents = new EventTarget();

export class ApiError extends Error {
  isTokenEnded = false;

  /** The status is 0 if no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isOutage() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/** A template tag: path`job/${id}/plan` escapes the ID. */
export function path(fixed, ...values) {
  return String.raw(fixed, ...values.map(encodeURIComponent));
}

export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** The response, once its headers have come. Throws ApiError for anything but success. */
export async function send(method, route, { query = {}, body, signal, token } = {}) {
  const secret = token ?? storedToken.get();
  const options = {
    method,
    signal,
    cache: "no-store",
    headers: secret ? { "X-Nomad-Token": secret } : {},
    body: JSON.stringify(body),
  };
  const response = await received(fetch(`/v1/${route}${queryString(query)}`, options));
  if (response.ok) return response;
  const error = new ApiError(response.status, await received(response.text()));
  if (error.status === 403 && secret && route !== "acl/status") await noteEnding(error, secret);
  throw error;
}

/** A refusal does not say whether the token lacks the right or has ended, so ask. */
async function noteEnding(error, token) {
  const status = await settled(get("acl/status", {}, { token }));
  if (!status.Enabled || status.Token || token !== storedToken.get()) return;
  Object.assign(error, { isTokenEnded: true, message: "Your token has expired or was deleted" });
  tokenEvents.dispatchEvent(new CustomEvent("rejected", { detail: status }));
}

export async function call(method, route, { signal, parse = JSON.parse, ...options } = {}) {
  const signals = [AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean);
  const response = await send(method, route, { ...options, signal: AbortSignal.any(signals) });
  const text = await received(response.text());
  return {
    body: text ? parse(text) : null,
    index: Number(response.headers.get("X-Nomad-Index")),
    nextToken: response.headers.get("X-Nomad-NextToken"),
    warning: decodeURIComponent(response.headers.get("X-Steppe-Warning") ?? ""),
  };
}

export async function get(route, query, options) {
  return (await call("GET", route, { ...options, query })).body;
}

export async function put(route, query, body, options) {
  return (await call("PUT", route, { ...options, query, body })).body;
}

export async function remove(route, query) {
  return (await call("DELETE", route, { query })).body;
}

/** For a job that will be sent back: whole numbers past 2^53 keep every digit. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );
}

/** The value, or the ApiError in its place: for a part that may fail without its page. */
export function settled(promise) {
  return promise.catch((error) => {
    if (error instanceof ApiError) return error;
    throw error;
  });
}

/** Null where the record does not exist. */
export async function ifPresent(promise) {
  const result = await settled(promise);
  if (!(result instanceof ApiError)) return result;
  if (result.status === 404) return null;
  throw result;
}

/** Turns a broken connection into an ApiError. */
export async function received(promise) {
  try {
    return await promise;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError(0, "the agent does not answer");
  }
}
