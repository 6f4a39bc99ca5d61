// The small pieces that every page is made of.

import { h } from "../core/dom.js";
import { dateAndTime, relative, short, toDate } from "../core/format.js";
import { to } from "../core/links.js";

const TONES = {
  good: ["running", "ready", "alive", "successful", "succeeded", "healthy", "stable", "allow"],
  busy: ["pending", "canary", "leader", "current"],
  warn: ["unknown", "disconnected", "blocked", "paused", "draining", "ineligible", "full"],
  bad: ["failed", "lost", "down", "unhealthy", "failing", "deny"],
};

function toneOf(status) {
  return Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "quiet";
}

export const badge = (status, tone = toneOf(status)) => h("span.badge", { class: tone }, status);
export const muted = (...text) => h("span.muted", text);
export const code = (text) => h("code", text);
export const link = (href, ...text) => h("a", { href }, text);
export const idLink = (href, id) => h("a.id", { href }, short(id));
export const jobLink = (id, namespace) => link(to.job(id, namespace), id);
export const inline = (...children) => h("div.inline", children);
export const note = (tone, ...children) => h("div.note", { class: tone }, children);

export function when(time) {
  if (!time) return muted("–");
  const date = toDate(time);
  return h("time", { datetime: date.toISOString(), title: dateAndTime(time) }, relative(time));
}

/**
 * `keys` is its shortcut, and `kind` is "primary", "danger" or "small". Unless it `repeats`, it
 * ignores the second half of a double click, by when it may stand for the opposite action.
 */
export function button(label, action, { kind, keys, repeats, ...props } = {}) {
  const onclick = (event) => {
    if (repeats || event.detail < 2) action(event);
  };
  const own = { type: "button", key: label, class: kind, onclick, ...shortcut(keys) };
  return h("button.button", { ...own, ...props }, label);
}

export function linkButton(label, href, { kind, keys } = {}) {
  return h("a.button", { href, class: kind, ...shortcut(keys) }, label);
}

export function shortcut(keys) {
  return keys ? { "data-keys": keys, title: `Shortcut: ${keys}` } : {};
}

/** Options are values, or pairs of a value and its label. */
export function select(options, props) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  return h(
    "select",
    props,
    pairs.map(([value, text]) => h("option", { key: value, value }, text)),
  );
}

export function field(label, control, hint) {
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}

export function checkbox(name, label, props) {
  return h("label.inline.choice", h("input", { type: "checkbox", name, ...props }), label);
}

export function heading({ title, trail = [], badges, actions }) {
  return h(
    "header.heading",
    trail.length > 0 && h("nav.trail", { "aria-label": "Breadcrumbs" }, trail),
    h("div.title", h("h1", title), badges),
    h("div.actions", actions),
  );
}

/** Each is a label and an address. The digits choose among them. */
export function tabs(entries, current) {
  const tab = ([label, href], position) =>
    h(
      "a",
      {
        href,
        "aria-current": label === current && "page",
        ...shortcut(position < 9 && `${position + 1}`),
      },
      label,
    );
  return h("nav.tabs", { "aria-label": "Sections" }, entries.map(tab));
}

export function card({ title, actions, key }, ...body) {
  const head = title && h("header", h("h2", title), h("div.actions", actions));
  return h("section.card", { key: key ?? title }, head, body);
}

/** Those without a value are left out. */
export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function sentences(list) {
  return h(
    "ul.sentences",
    list.map((each) => h("li", each)),
  );
}

/** A bar of parts, each a tone and an amount, out of a whole. */
export function bar(parts, whole, label) {
  let x = 0;
  const part = ([tone, amount]) => {
    const width = (100 * amount) / Math.max(whole, 1);
    x += width;
    return h("rect", { class: tone, x: `${x - width}%`, width: `${width}%`, height: "100%" });
  };
  return h("svg.bar", { role: "img", "aria-label": label }, parts.map(part));
}
