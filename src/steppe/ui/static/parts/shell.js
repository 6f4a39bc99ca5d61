// What surrounds every page: the sections, search, the namespace and who is signed in.

import { h, render } from "../core/dom.js";
import { navigate, onNavigation } from "../core/router.js";
import { ALL, chooseNamespace, onIdentified, session } from "../core/session.js";
import { toggleTheme } from "../core/theme.js";
import { select, shortcut } from "./basics.js";
import { showHelp } from "./help.js";
import { icon } from "./icons.js";
import { showSearch } from "./search.js";

const SECTIONS = [
  ["Jobs", "jobs", "g j"],
  ["Allocations", "allocations", "g a"],
  ["Deployments", "deployments", "g d"],
  ["Evaluations", "evaluations", "g e"],
  ["Mesh", "mesh", "g m"],
  ["Variables", "variables", "g v"],
  ["Nodes", "clients", "g n"],
  ["Servers", "servers", "g s"],
];

export function mountShell(root) {
  const draw = () => render(root, [skipLink(), sidebar(), topBar()]);
  onNavigation(draw);
  onIdentified(draw);
}

function presentSection() {
  return location.pathname.split("/")[2] || "jobs";
}

function skipLink() {
  const onclick = () => document.getElementById("page").focus();
  return h("button.button.skip", { onclick }, "Skip to the content");
}

function sidebar() {
  const entry = ([label, name, keys]) => {
    const current = name === presentSection() && "page";
    const props = { href: `/ui/${name}`, "aria-current": current, ...shortcut(keys) };
    return h("a", props, icon(name), label);
  };
  const logo = h("img", { src: "/ui/static/icon.svg", alt: "", width: 24, height: 24 });
  return h(
    "aside.sidebar",
    h("a.brand", { href: "/ui/jobs" }, logo, "Steppe"),
    h("nav", { "aria-label": "Main" }, SECTIONS.map(entry)),
  );
}

function topBar() {
  const tool = (label, name, keys, onclick) =>
    h("button.tool", { "aria-label": label, onclick, ...shortcut(keys), title: label }, icon(name));
  const search = { onclick: showSearch, "aria-label": "Search", ...shortcut("/") };
  const who = session.token ? session.token.Name || "Signed in" : "Sign in";
  return h(
    "header.top",
    h("button.finder", search, icon("search"), h("span", "Search"), h("kbd", "/")),
    session.namespaces.length > 0 && namespaceSwitcher(),
    tool("Switch the theme", "theme", "t", toggleTheme),
    tool("Keyboard shortcuts", "help", "?", showHelp),
    session.aclEnabled && h("a.button.who", { href: "/ui/settings/tokens" }, h("span", who)),
  );
}

function namespaceSwitcher() {
  const onchange = async ({ target }) => {
    chooseNamespace(target.value);
    await navigate(`/ui/${presentSection()}`);
    target.focus(); // an arrow key changes the choice, and the next one may follow
  };
  const props = { "aria-label": "Namespace", value: session.namespace, onchange, ...shortcut("n") };
  return select([[ALL, "All namespaces"], ...session.namespaces], props);
}
