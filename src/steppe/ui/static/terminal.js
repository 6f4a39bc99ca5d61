// The entry point of the terminal's frame. xterm.js writes inline styles, which only this
// document's Content-Security-Policy allows. The page that holds the frame makes the connection.

import { Terminal } from "./vendor/xterm-6.0.0/xterm.mjs";
import { FitAddon } from "./vendor/xterm-addon-fit-0.11.0/addon-fit.mjs";

const { fontFamily, color, backgroundColor } = getComputedStyle(document.documentElement);
const terminal = new Terminal({
  fontFamily,
  fontSize: 13,
  minimumContrastRatio: 4.5,
  scrollback: 5000,
  theme: { foreground: color, background: backgroundColor },
  linkHandler: { activate() {} }, // a task's output opens nothing
});
const fit = new FitAddon();
terminal.loadAddon(fit);
terminal.open(document.body);
fit.fit();
addEventListener("resize", () => fit.fit());

window.terminal = terminal;
