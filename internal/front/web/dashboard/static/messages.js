// The card with a queue's messages: those that a durable one stores, or those that pass a transient one.

import { purgeQueue } from "./actions.js";
import { h } from "./dom.js";
import { publish } from "./publish.js";
import { forAdmin, may, needs } from "./rights.js";
import { StoredMessages } from "./stored.js";
import { Watch } from "./watch.js";
import { button, card, hint } from "./widgets.js";
/** @import {Queue, Stats} from "./api.js" */

export class Messages {
  /** The list of the selected queue, if the user may read it. @type {StoredMessages | Watch | undefined} */
  #list;
  /** @type {string | undefined} */
  #queueID;
  #outcome = "";
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  /** Keeps the list to the selected queue. @param {Queue | undefined} queue @param {Stats | undefined} stats */
  follow(queue, stats) {
    const readable = queue && may("subscribe", queue);
    if (queue?.id !== this.#queueID || !readable) {
      this.#list?.close();
      this.#list = undefined;
    }
    if (queue?.id !== this.#queueID) this.#outcome = "";
    this.#queueID = queue?.id;
    if (readable) this.#list ??= queue.storage ? new StoredMessages(queue, this.#redraw) : new Watch(queue, this.#redraw);
    if (queue && this.#list instanceof StoredMessages) this.#list.follow(queue, stats);
  }

  /** @param {Queue} queue @param {Stats | undefined} stats */
  card(queue, stats) {
    const list = this.#list;
    const report = (/** @type {string} */ outcome) => {
      if (this.#queueID !== queue.id) return;
      this.#outcome = outcome;
      if (list instanceof StoredMessages) list.showNewest();
      this.#redraw();
    };
    // A transient queue gives a message only to those who are listening.
    const prepare = async () => list instanceof Watch && list.start();
    const tools = [
      needs("publish", queue, button("Publish", () => publish(queue, prepare, report), "small primary")),
      queue.storage && forAdmin(queue, button("Purge", () => purgeQueue(queue, stats, report), "small danger")),
    ];
    return card("messages", "Messages", tools,
      h("p", { class: "outcome", role: "status" }, this.#outcome),
      list ? list.view(queue, stats) : hint("To read messages, you need the subscribe right on this queue."));
  }
}
