// A sampled look at the messages that pass through a queue.

import { call, queuePath, reason } from "./api.js";
import { h } from "./dom.js";
import { bytes, shorten, visible } from "./format.js";
import { card, field, hint, row, table } from "./widgets.js";
/** @import {Message, Queue} from "./api.js" */

export class Peek {
  /** @type {{queueID: string, busy?: boolean, messages?: Message[], failure?: string} | undefined} */
  #latest;
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  /** @param {Queue} queue */
  card(queue) {
    const latest = this.#latest?.queueID === queue.id ? this.#latest : undefined;
    const rows = latest?.messages?.map(messageRow);
    return card("peek", "Peek", [],
      h("form", { class: "inline", onsubmit: (event) => this.#fetch(event, queue) },
        field("Key prefix", { name: "prefix", placeholder: "any key" }),
        field("One message in", { name: "sample", type: "number", min: 1, value: 1, required: true }),
        h("button", { type: "submit", "aria-disabled": String(Boolean(latest?.busy)) }, latest?.busy ? "Listening…" : "Peek")),
      h("p", { class: "error", role: "alert" }, latest?.failure),
      rows?.length
        ? table(["Key", "Payload", "Size", "Publisher"], rows)
        : hint(rows ? "No matching message passed in that second." : "Shows up to 20 messages from the next second. Subscribers still get them."));
  }

  /** @param {Event} event @param {Queue} queue */
  async #fetch(event, queue) {
    event.preventDefault();
    if (this.#latest?.busy) return;
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    const query = new URLSearchParams({ prefix: String(form.get("prefix")), sample: String(form.get("sample")) });
    this.#latest = { queueID: queue.id, busy: true };
    this.#redraw();
    try {
      this.#latest = { queueID: queue.id, messages: (await call("GET", `${queuePath(queue)}/peek?${query}`)) ?? [] };
    } catch (error) {
      this.#latest = { queueID: queue.id, failure: reason(error) };
    }
    this.#redraw();
  }
}

/** @param {Message} message @param {number} i */
const messageRow = (message, i) => row(i,
  h("code", {}, visible(message.key)),
  h("code", {}, message.binary && h("span", { class: "badge" }, "base64"), visible(message.text)),
  bytes(message.size),
  h("span", { title: message.publisher }, shorten(visible(message.publisher), 20)));
