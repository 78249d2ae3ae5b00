// The modal dialog in which every change is confirmed.

import { reason } from "./api.js";
import { h, render } from "./dom.js";
import { button, hint } from "./widgets.js";
/** @import {View} from "./dom.js" */

/** The window gets this event when a dialog has made its change. */
export const CHANGED = "clusterchange";

/**
 * Asks the question, and calls act if the user agrees. A failure is shown in the dialog, which stays open with what was typed.
 * The text and the fields may be functions of what the form holds, which at first is nothing.
 * @param {{title: string, text: string | ((form: FormData) => string), verb: string, danger?: boolean,
 *   fields?: View[] | ((form: FormData) => View[]),
 *   act: (form: FormData) => Promise<unknown>}} question
 */
export function ask({ title, text, verb, danger = false, fields = [], act }) {
  const dialog = document.createElement("dialog");
  let busy = false;
  let failure = "";

  const entries = () => new FormData(dialog.querySelector("form") ?? undefined);
  /** @type {() => void} */
  const draw = () => render(dialog, [h("form", { onsubmit: submit, onchange: draw },
    h("h2", {}, title),
    hint(typeof text === "function" ? text(entries()) : text),
    h("div", { class: "fields" }, typeof fields === "function" ? fields(entries()) : fields),
    h("p", { class: "error", role: "alert" }, failure),
    h("div", { class: "tools" },
      button("Cancel", () => dialog.close()),
      h("button", { type: "submit", class: danger ? "primary danger" : "primary", "aria-disabled": String(busy) }, verb)))]);

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    [busy, failure] = [true, ""];
    draw();
    try {
      await act(entries());
      dispatchEvent(new Event(CHANGED));
      dialog.close();
    } catch (error) {
      [busy, failure] = [false, reason(error)];
      draw();
      // The dialog may have been dismissed while the request ran.
      if (!dialog.open) open();
    }
  }

  function open() {
    document.body.append(dialog);
    dialog.showModal();
  }

  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  draw();
  open();
}
