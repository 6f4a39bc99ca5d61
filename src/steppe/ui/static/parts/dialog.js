// Modal dialogs. The browser traps the focus, closes them on Escape and gives the focus back.

import { h, render } from "../core/dom.js";
import { button } from "./basics.js";

/** The dialog is shown once `fill` has drawn into it, and removed when it closes. */
export function openDialog(label, kind, fill) {
  const dialog = document.createElement("dialog");
  dialog.className = kind;
  dialog.ariaLabel = label;
  dialog.setAttribute("closedby", "any");
  dialog.addEventListener("close", () => dialog.remove());
  fill(dialog);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * The values of its `fields` by name, or null if the user thinks better of it. `more` has warnings
 * and checkboxes, which do not take the focus. With `submit`, the dialog stays open and disabled,
 * until `submit` closes it or calls `resume` with a message.
 */
export function confirm({ title, text, verb, danger, fields, more }, submit) {
  return new Promise((resolve) => {
    const dialog = openDialog(title, `question${fields ? " with-fields" : ""}`, (element) => {
      const onsubmit = (event) => {
        event.preventDefault();
        const answers = Object.fromEntries(new FormData(event.target));
        if (submit) {
          draw({ isBusy: true });
          submit(answers, { dialog: element, resume: (message) => draw({ message }) });
        } else {
          resolve(answers);
          element.close();
        }
      };
      const draw = ({ isBusy, message }) => {
        // A stray Enter must destroy nothing.
        const cancel = button("Cancel", () => element.close(), { autofocus: danger && !fields });
        const agree = { class: danger ? "destroy" : "primary", autofocus: !danger && !fields };
        const buttons = h("footer.actions", cancel, h("button.button", agree, verb));
        const all = h("fieldset.stack", { disabled: isBusy }, more, fields, message, buttons);
        render(element, h("form", { onsubmit }, h("h2", title), h("p", text), all));
      };
      if (fields) element.setAttribute("closedby", "closerequest"); // not by a stray click
      draw({});
    });
    dialog.addEventListener("close", () => resolve(null));
  });
}
