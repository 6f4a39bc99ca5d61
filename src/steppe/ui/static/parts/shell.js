// What surrounds every page: the sections, search, the namespace and who is signed in.

import { h, render } from "../core/dom.js";
import { navigate, onNavigation } from "../core/router.js";
import { ALL, chooseNamespace, onIdentified, session } from "../core/session.js";
import { toggleTheme } from "../core/theme.js";
import { select, shortcut } from "./basics.js";
import { showHelp } from "./help.js";
import { icon } from "./icons.js";
import { showSearch } from "./search.js";

// Each is a label, an address under /ui/ whose last word names its icon, and perhaps a shortcut.
const SECTIONS = {
  "": [["Home", "", "g h"]],
  Work: [
    ["Jobs", "jobs", "g j"],
    ["Queue", "queue", "g q"],
    ["Allocations", "allocations", "g a"],
    ["Deployments", "deployments", "g d"],
    ["Evaluations", "evaluations", "g e"],
    ["Variables", "variables", "g v"],
  ],
  Network: [
    ["Services", "services", "g r"],
    ["Ingress", "ingress", "g i"],
    ["Mesh", "mesh", "g m"],
  ],
  Cluster: [
    ["Nodes", "clients", "g n"],
    ["Capacity", "topology", "g c"],
    ["Storage", "storage", "g o"],
    ["Servers", "servers", "g s"],
    ["Node pools", "pools"],
    ["Namespaces", "namespaces"],
  ],
  Access: [
    ["Policies", "administration/policies", "g p"],
    ["Roles", "administration/roles"],
    ["Tokens", "administration/tokens", "g t"],
  ],
};

export function mountShell(root) {
  const draw = () => render(root, [skipLink(), menu(), topBar()]);
  onNavigation(() => {
    draw();
    root.querySelector(".menu").hidePopover();
  });
  onIdentified(draw);
}

function presentSection() {
  const [first = "", second] = location.pathname.split("/").slice(2);
  return first === "administration" ? `${first}/${second}` : first;
}

function skipLink() {
  const onclick = () => document.getElementById("page").focus();
  return h("button.button.skip", { onclick }, "Skip to the content");
}

function menu() {
  const entry = ([label, address, keys]) => {
    const current = address === presentSection() && "page";
    const props = { href: `/ui/${address}`, "aria-current": current, ...shortcut(keys) };
    return h("a", props, icon(address.split("/").at(-1) || "home"), label);
  };
  // The machine's owner needs no token, but may make them for others.
  const mayManage = session.aclEnabled ? session.token?.Type === "management" : session.hasRights;
  const section = ([title, entries]) =>
    (title !== "Access" || mayManage) && h("div", title && h("h2", title), entries.map(entry));
  const logo = h("img", { src: "/ui/static/icon.svg", alt: "", width: 24, height: 24 });
  return h(
    "aside.menu",
    { id: "menu", popover: true },
    h("a.brand", { href: "/ui/" }, logo, "Steppe"),
    h("nav", { "aria-label": "Main" }, Object.entries(SECTIONS).map(section)),
  );
}

function topBar() {
  const tool = (label, name, keys, onclick) =>
    h("button.tool", { "aria-label": label, onclick, ...shortcut(keys), title: label }, icon(name));
  const search = { onclick: showSearch, "aria-label": "Search", ...shortcut("/") };
  const who = session.token ? session.token.Name || "Signed in" : "Sign in";
  return h(
    "header.top",
    h("button.tool.opens-menu", { "aria-label": "Menu", popovertarget: "menu" }, icon("menu")),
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
