// Line icons, on a grid of 16.

import { h } from "../core/dom.js";

const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  home: "M2 8l6-5.5L14 8M3.5 7v6.5h9V7M6.5 13.5V10h3v3.5",
  jobs: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  allocations: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  deployments: "M8 10.5v-8M5 5.5l3-3 3 3M2.5 10v3.5h11V10",
  evaluations: "M2 4.5l1.5 1.5 2.5-3M2 11l1.5 1.5 2.5-3M9 4.5h5M9 11h5",
  mesh: `${circle(3.5, 8, 1.8)}${circle(12, 3.5, 1.8)}${circle(12, 12.5, 1.8)}M5 7l5.5-2.7M5 9l5.5 2.7`,
  variables: `${circle(5, 11, 2.8)}M7 9l6.5-6.5M11 5l2 2`,
  clients: "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 8H4M12 8h2.5",
  servers: "M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h.5M4.5 11.25h.5",
  queue: "M2 4h12M2 8h9M2 12h6",
  services: `${circle(8, 8, 1.5)}M4.8 4.8a4.5 4.5 0 0 0 0 6.4M11.2 4.8a4.5 4.5 0 0 1 0 6.4M2.7 2.7a7.5 7.5 0 0 0 0 10.6M13.3 2.7a7.5 7.5 0 0 1 0 10.6`,
  ingress: "M1.5 8H10M7 5l3 3-3 3M9 2.5h4.5v11H9",
  topology: "M3 13.5V9M8 13.5v-11M13 13.5V6",
  storage: "M2.5 4c0-2.7 11-2.7 11 0s-11 2.7-11 0v8c0 2.7 11 2.7 11 0V4M2.5 8c0 2.7 11 2.7 11 0",
  pools: `${circle(5, 5, 2.3)}${circle(11, 5, 2.3)}${circle(8, 11, 2.3)}`,
  namespaces: "M5.5 2.5h-3v11h3M10.5 2.5h3v11h-3M6.5 8h3",
  policies: "M8 1.5l5.5 2V8c0 3-2.5 5.3-5.5 6.5C5 13.3 2.5 11 2.5 8V3.5z",
  roles: `${circle(8, 5, 2.7)}M2.5 14c0-5 11-5 11 0`,
  tokens: "M3 7h10v7H3zM5 7V5a3 3 0 0 1 6 0v2",
  menu: "M2 4h12M2 8h12M2 12h12",
  search: `${circle(7, 7, 4.5)}M10.5 10.5L14 14`,
  theme: "M13.5 9.5a5.8 5.8 0 1 1-7-7 5 5 0 0 0 7 7z",
  help: "M1.5 4h13v8.5h-13zM4.5 7h.1M8 7h.1M11.5 7h.1M5.5 10h5",
  folder: "M2 3.5h4L7.5 5H14v7.5H2z",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
};

export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": true },
    h("path", { d: PATHS[name] }),
  );
}
