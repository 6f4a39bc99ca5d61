// Bytes, as the API's JSON carries them.

export const utf8 = (text) => new TextEncoder().encode(text);
export const fromLatin1 = (text) => Uint8Array.from(text, (each) => each.charCodeAt(0));
export const fromBase64 = (text) => fromLatin1(atob(text));
export const toBase64 = (bytes) => btoa(Array.from(bytes, (e) => String.fromCharCode(e)).join(""));

/** `crypto.randomUUID` is missing over plain HTTP. */
export function randomText() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (each) => each.toString(16).padStart(2, "0")).join("");
}
