// A table of records.

import { h } from "../core/dom.js";

// On a phone each cell is shown after its title. These need none.
const OBVIOUS = ["", "ID", "Status", "State", "Health", "Result", "Outcome", "Why", "Description"];

/** `columns` maps each title to the function that gives its cell. A title may end in ".class". */
export function table(records, columns, keyOf = (record) => record.ID) {
  const shown = Object.entries(columns)
    .filter(([, cell]) => cell)
    .map(([name, cell]) => {
      const [title, ...classes] = name.split(".");
      const isObvious = OBVIOUS.includes(title) || ["name", "subject"].includes(classes[0]);
      return { title, kind: classes.join(" "), cell, label: !isObvious && title };
    });
  const head = shown.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title));
  const row = (record) =>
    h(
      "tr",
      { key: keyOf(record) },
      shown.map(({ cell, kind, label }) =>
        h("td", { class: kind, "data-title": label }, [cell(record)]),
      ),
    );
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", records.map(row))));
}

export function pairsTable(map, more = {}) {
  const pairs = Object.entries(map).sort(([one], [other]) => one.localeCompare(other));
  const columns = { "Key.mono.third": ([key]) => key, "Value.mono": ([, value]) => value };
  return table(pairs, { ...columns, ...more }, ([key]) => key);
}
