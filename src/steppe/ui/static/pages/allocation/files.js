// Browsing an allocation's directory.

import { get, path, received, send, settled } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { bytes, MIB } from "../../core/format.js";
import { to } from "../../core/links.js";
import { act } from "../../parts/action.js";
import { button, card, code, link, muted, note, when } from "../../parts/basics.js";
import { icon } from "../../parts/icons.js";
import { pager } from "../../parts/list.js";
import { empty, unlessFailed } from "../../parts/states.js";
import { table } from "../../parts/table.js";

const MOST_SHOWN = MIB / 4;
const MOST_DOWNLOADED = 256 * MIB; // it passes through memory, since a link cannot carry the token
const PAGE_SIZE = 200;

export function filesTab(page, id, ...within) {
  const names = within.join("/").split("/").filter(Boolean);
  const query = { path: `/${names.join("/")}` };
  let [last, position] = [null, 0];
  const read = async () => {
    const info = await get(path`client/fs/stat/${id}`, query);
    if (info.IsDir) return { entries: await get(path`client/fs/ls/${id}`, query) };
    if (last?.info.ModTime === info.ModTime && last.info.Size === info.Size) return last;
    const start = { query: { ...query, offset: 0, limit: MOST_SHOWN }, signal: page.closed };
    const response = await send("GET", path`client/fs/readat/${id}`, start);
    return (last = { info, text: await received(response.text()) });
  };
  const turn = (step) => {
    position += step;
    page.redraw();
  };
  const body = (found) =>
    found.entries ? directory(id, names, found.entries, position, turn) : file(found);
  const view = (_, found) => {
    const save = found.info?.Size <= MOST_DOWNLOADED && downloadButton(id, query, names.at(-1));
    const size = found.info && muted(bytes(found.info.Size));
    const toolbar = h("div.toolbar", trail(id, names), h("div.inline.end", size, save));
    return card({ key: "files" }, toolbar, unlessFailed(found, body));
  };
  return { label: "Files", load: () => settled(read()), view };
}

function trail(id, names) {
  const step = (name, at) => link(to.file(id, names.slice(0, at).join("/")), name);
  return h("nav.trail.mono", { "aria-label": "Path" }, ["allocation", ...names].map(step));
}

function directory(id, names, entries, position, turn) {
  if (entries.length === 0) return empty("This directory is empty", "Go up by the path above.");
  const sorted = entries.toSorted((one, other) => other.IsDir - one.IsDir);
  const place = (entry) => to.file(id, [...names, entry.Name].join("/"));
  const columns = {
    "Name.name": (each) =>
      h("a.inline", { href: place(each) }, icon(each.IsDir ? "folder" : "file"), each.Name),
    "Size.number": (each) => !each.IsDir && bytes(each.Size),
    Mode: (each) => code(each.FileMode),
    Modified: (each) => when(each.ModTime),
  };
  const end = (position + 1) * PAGE_SIZE;
  return [
    table(sorted.slice(end - PAGE_SIZE, end), columns, (each) => each.Name),
    pager(position, sorted.length > end, turn),
  ];
}

function file({ info, text }) {
  const whole = ["Download it, or use ", code("steppe alloc fs"), "."];
  if (text.includes("\0")) return empty("This file is not text", whole);
  if (!text) return empty("This file is empty", "What is written to it appears here.");
  const cut =
    info.Size > MOST_SHOWN && note("quiet", `This is its first ${bytes(MOST_SHOWN)}. `, whole);
  return [cut, h("pre.text", text)];
}

function downloadButton(id, query, name) {
  const download = async () => {
    const response = await send("GET", path`client/fs/cat/${id}`, { query });
    const content = new Blob([await received(response.blob())], {
      type: "application/octet-stream",
    });
    const href = URL.createObjectURL(content);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    URL.revokeObjectURL(href);
    return `Downloaded ${name}`;
  };
  return button("Download", () => act(null, download), { kind: "small" });
}
