// Light or dark. The system decides until the user does.

const KEY = "steppe.theme";
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(KEY) ?? "system";

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const present = root.dataset.theme === "system" ? system : root.dataset.theme;
  const chosen = present === "dark" ? "light" : "dark";
  root.dataset.theme = chosen === system ? "system" : chosen;
  localStorage.setItem(KEY, root.dataset.theme);
}
