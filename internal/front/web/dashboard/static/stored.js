// A durable queue's stored messages, newest first, by pages.

import { apiURL, call, queuePath, reason } from "./api.js";
import { h } from "./dom.js";
import { filterFields, readFilter } from "./filter.js";
import { plural, visible } from "./format.js";
import { total } from "./known.js";
import { messageItem } from "./message.js";
import { hint } from "./widgets.js";
/** @import {Message, MessagePage, Queue, Stats} from "./api.js" */

const PAGE_SIZE = 10;

export class StoredMessages {
  #path;
  #redraw;
  /** @type {Record<string, string>} */
  #filter = {};
  /** The `before` of each page up to the one that is shown. */
  #trail = [""];
  /** @type {MessagePage | undefined} */
  #page;
  /** Stands for the latest request while it runs. @type {symbol | undefined} */
  #request;
  #failure = "";
  /** The figures of what is stored, as follow last saw them. @type {string | undefined} */
  #figures;
  /** Says that the queue has changed since the first page was fetched. */
  #outdated = false;

  /** @param {Queue} queue @param {() => void} redraw */
  constructor(queue, redraw) {
    this.#path = queuePath(queue);
    this.#redraw = redraw;
  }

  /**
   * Fetches the first page anew when what is stored changes, unless messages would then move away under the
   * reader's eyes, or a search would be repeated each second.
   * @param {Queue} queue @param {Stats | undefined} stats
   */
  follow(queue, stats) {
    const stored = total(stats, "stored_messages");
    if (!queue.running || stored === undefined || this.#request) return;
    const figures = `${stored} ${total(stats, "stored_bytes")}`;
    if (figures === this.#figures) return;
    this.#figures = figures;
    if (this.#trail.length === 1 && !this.#page?.next && !(this.#page && this.#isFiltered())) this.#load([""]);
    else this.#outdated = true;
  }

  showNewest() {
    this.#go([""]);
  }

  close() {
    this.#request = undefined;
  }

  /** @param {Queue} queue @param {Stats | undefined} stats */
  view(queue, stats) {
    const messages = this.#page?.messages ?? [];
    const [stored, delayed] = [total(stats, "stored_messages"), total(stats, "delayed_messages")];
    return h("div", { "aria-busy": String(Boolean(this.#request)) },
      h("form", { class: "inline", onsubmit: (event) => this.#search(event) }, filterFields(), h("button", { type: "submit" }, "Show newest")),
      h("small", { class: "summary" },
        stored !== undefined && `${plural(stored, "message")} stored.`,
        Boolean(delayed) && ` ${plural(delayed ?? 0, "delayed message")} will follow when due.`,
        this.#outdated && " This list may be out of date."),
      h("p", { class: "error", role: "alert" }, visible(this.#failure)),
      messages.length > 0
        ? h("ul", { key: this.#trail.at(-1) || "newest", class: "messages", tabindex: 0, "aria-label": "Messages, newest first" }, messages.map((m) => this.#item(m)))
        : !this.#failure && hint(this.#emptyText(queue)),
      this.#pager());
  }

  #isFiltered() {
    return Object.keys(this.#filter).length > 0;
  }

  /** @param {Queue} queue */
  #emptyText(queue) {
    if (this.#request) return "Loading…";
    if (!queue.running) return "Start the queue to see its messages.";
    if (!this.#page) return "Not known while an Exchange does not report.";
    if (this.#page.next) return "None among the messages that were searched for this page. Older ones may follow.";
    if (this.#trail.length > 1) return "There are no older ones.";
    return this.#isFiltered() ? "No stored message matches." : "No messages. Publish one, and it appears here.";
  }

  /** @param {Message} message */
  #item(message) {
    const place = `${message.exchange}:${message.offset}`;
    return messageItem(place, message, h("a", { href: apiURL(`${this.#path}/messages/${place}/payload`), download: true }, "Download"));
  }

  #pager() {
    const trail = this.#trail;
    const next = this.#page?.next;
    /** @type {(text: string, to: string[] | undefined) => import("./dom.js").View} */
    const turn = (text, to) => h("button", { type: "button", class: "small", disabled: !to, onclick: () => to && this.#go(to) }, text);
    return (trail.length > 1 || next !== undefined) && h("div", { key: "pager", class: "pager" },
      turn("Newer", trail.length > 1 ? trail.slice(0, -1) : undefined),
      h("small", {}, `Page ${trail.length}`),
      turn("Older", next ? [...trail, next] : undefined));
  }

  /** @param {Event} event */
  #search(event) {
    event.preventDefault();
    this.#filter = readFilter(/** @type {HTMLFormElement} */ (event.target));
    this.showNewest();
  }

  /** @param {string[]} trail */
  #go(trail) {
    this.#load(trail);
    this.#redraw();
  }

  /** Shows the last page of the trail, unless a later request has overtaken this one. @param {string[]} trail */
  async #load(trail) {
    const request = Symbol();
    this.#request = request;
    const query = new URLSearchParams({ ...this.#filter, before: trail.at(-1) ?? "", limit: String(PAGE_SIZE) });
    const [page, failure] = await call("GET", `${this.#path}/messages/newest?${query}`)
      .then((reply) => [reply, ""], (error) => [undefined, `The messages cannot be shown: ${reason(error)}`]);
    if (this.#request !== request) return;
    [this.#page, this.#trail, this.#failure, this.#request] = [page, trail, failure, undefined];
    this.#outdated &&= trail.length > 1;
    this.#redraw();
  }
}
