// A terminal, and the command that runs in it.

import { ApiError } from "../core/api.js";
import { fromLatin1, utf8 } from "../core/bytes.js";
import { h } from "../core/dom.js";
import { ExecSocket } from "../core/exec-socket.js";
import { onSessionChange } from "../core/session.js";
import { badge, button, card, muted } from "./basics.js";

const running = new Set();
onSessionChange(() => {
  for (const each of running) each.disconnect("you signed in or out");
});

export class TerminalPane {
  #page;
  #terminal = null; // xterm.js, once its frame has loaded
  #socket = null;
  #label = "";
  #outcome = null; // an exit code or an ApiError

  constructor(page) {
    this.#page = page;
    page.hasUnsavedWork = () => this.isRunning;
    page.closed.addEventListener("abort", () => this.disconnect("the page was closed"));
  }

  get isRunning() {
    return Boolean(this.#socket);
  }

  get canRun() {
    return Boolean(this.#terminal) && !this.isRunning;
  }

  /** `label` says what runs, and where. */
  async run(label, route, query) {
    if (!this.canRun) return;
    const terminal = this.#terminal;
    const socket = new ExecSocket(route, { ...query, tty: true }, (bytes) => terminal.write(bytes));
    [this.#socket, this.#label, this.#outcome] = [socket, label, null];
    running.add(this);
    terminal.reset();
    socket.resize(terminal);
    terminal.focus();
    this.#page.redraw();
    const outcome = await socket.ended;
    if (this.#socket === socket) this.#end(outcome);
  }

  disconnect(cause) {
    if (!this.#socket) return;
    this.#socket.close();
    this.#end(new ApiError(0, cause));
  }

  view(controls) {
    const frame = {
      src: "/ui/static/terminal.html",
      title: "Terminal",
      onload: ({ target }) => this.#attach(target),
    };
    const leave = () => this.disconnect("you disconnected");
    const status = h(
      "footer.terminal-status",
      h("span.inline", { role: "status" }, this.#status()),
      this.isRunning && button("Disconnect", leave, { kind: "small" }),
    );
    return card({ key: "terminal" }, controls, h("iframe.terminal", frame), status);
  }

  #status() {
    const [outcome, label] = [this.#outcome, h("span", this.#label)];
    if (this.isRunning) return [badge("running"), label, muted("Shift+Esc leaves the terminal.")];
    if (outcome === null) return muted("Nothing runs here yet.");
    if (outcome instanceof ApiError) {
      return [badge("no exit code", "warn"), h("span", `${this.#label}: ${outcome.message}`)];
    }
    return [badge(`exit code ${outcome}`, outcome === 0 ? "good" : "bad"), label];
  }

  #attach(frame) {
    this.disconnect("the terminal was closed");
    const terminal = (this.#terminal = frame.contentWindow.terminal);
    if (!terminal) {
      [this.#label, this.#outcome] = ["The terminal", new ApiError(0, "it did not load. Reload")];
      return this.#page.redraw();
    }
    terminal.onData((text) => this.#socket?.write(utf8(text)));
    terminal.onBinary((text) => this.#socket?.write(fromLatin1(text)));
    terminal.onResize((size) => this.#socket?.resize(size));
    // A running command is sent Tab and Escape, so the keyboard needs another way out.
    terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => {
      if (!(shiftKey && key === "Escape")) return this.isRunning;
      [...frame.parentElement.querySelectorAll("button:enabled")].at(-1)?.focus();
      return false;
    });
    this.#page.redraw();
  }

  #end(outcome) {
    [this.#socket, this.#outcome] = [null, outcome];
    running.delete(this);
    this.#page.redraw();
  }
}
