// A brief word on how an action went.

import { h, render } from "../core/dom.js";

const SHOWN_MS = { good: 5000, warn: 15_000, bad: 15_000 };
const MOST = 4;

export function toast(text, tone = "good") {
  const element = document.createElement("div");
  const dismiss = () => element.remove();
  element.className = `toast ${tone}`;
  render(element, [h("p", text), h("button", { "aria-label": "Dismiss", onclick: dismiss }, "×")]);
  const tray = document.getElementById("toasts");
  if (tray.childElementCount >= MOST) tray.firstElementChild.remove();
  tray.append(element);
  setTimeout(dismiss, SHOWN_MS[tone]);
}
