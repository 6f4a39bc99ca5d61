// Which lines differ between two texts.

const CONTEXT = 2;
const MOST_COMPARISONS = 1e6;

/** Pairs of a kind ("same", "deleted", "added" or "skipped") and a line, or a count of lines. */
export function lineDiff(before, after) {
  const lines = compare(before.split("\n"), after.split("\n"));
  const isShown = (at) =>
    lines.slice(Math.max(at - CONTEXT, 0), at + CONTEXT + 1).some(([kind]) => kind !== "same");
  const shown = [];
  lines.forEach((line, at) => {
    if (isShown(at)) shown.push(line);
    else if (shown.at(-1)?.[0] === "skipped") shown.at(-1)[1]++;
    else shown.push(["skipped", 1]);
  });
  return shown;
}

function compare(old, now) {
  const shortest = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shortest && old[head] === now[head]) head++;
  while (head + tail < shortest && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const middle = (lines) => lines.slice(head, lines.length - tail);
  return [
    ...marked("same", old.slice(0, head)),
    ...aligned(middle(old), middle(now)),
    ...marked("same", old.slice(old.length - tail)),
  ];
}

/** By their longest common subsequence. Texts too long for that are shown as replaced. */
function aligned(old, now) {
  const found = [];
  let [i, j] = [0, 0];
  if (old.length * now.length <= MOST_COMPARISONS) {
    const common = commonLengths(old, now);
    while (i < old.length && j < now.length) {
      if (old[i] === now[j]) {
        found.push(["same", old[i++]]);
        j++;
      } else if (common[i + 1][j] >= common[i][j + 1]) found.push(["deleted", old[i++]]);
      else found.push(["added", now[j++]]);
    }
  }
  return [...found, ...marked("deleted", old.slice(i)), ...marked("added", now.slice(j))];
}

/** At [i][j], how many lines `old` from i on and `now` from j on have in common. */
function commonLengths(old, now) {
  const rows = Array.from({ length: old.length + 1 }, () => new Uint16Array(now.length + 1));
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      const without = Math.max(rows[i + 1][j], rows[i][j + 1]);
      rows[i][j] = old[i] === now[j] ? rows[i + 1][j + 1] + 1 : without;
    }
  }
  return rows;
}

function marked(kind, lines) {
  return lines.map((line) => [kind, line]);
}
