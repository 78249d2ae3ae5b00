// The messages that pass a transient queue, live.

import { queuePath, reason, request } from "./api.js";
import { h } from "./dom.js";
import { filterFields, readFilter } from "./filter.js";
import { plural, visible } from "./format.js";
import { messageItem } from "./message.js";
import { hint } from "./widgets.js";
/** @import {Message, Queue} from "./api.js" */

const MAX_SHOWN = 50;
/** The server sends no more previews than this. */
const MAX_PER_SECOND = 50;

export class Watch {
  #path;
  #redraw;
  /** Ends the stream, and is set while there is one. @type {AbortController | undefined} */
  #stream;
  /** Settles when the stream has opened, or failed to. */
  #opened = Promise.resolve();
  #listening = false;
  /** Newest first. Each has its number, which keeps its element in place. @type {[number, Message][]} */
  #messages = [];
  #seen = 0;
  #missed = 0;
  #missedUnknown = false;
  #failure = "";

  /** @param {Queue} queue @param {() => void} redraw */
  constructor(queue, redraw) {
    this.#path = queuePath(queue);
    this.#redraw = redraw;
  }

  /** Begins to watch, unless it does. It returns once no later message is missed, or the failure is shown. */
  start(filter = {}) {
    if (!this.#stream) {
      const stream = new AbortController();
      [this.#stream, this.#messages, this.#seen, this.#missed, this.#missedUnknown, this.#failure] = [stream, [], 0, 0, false, ""];
      this.#opened = new Promise((resolve) => this.#read(stream, filter, resolve));
      this.#redraw();
    }
    return this.#opened;
  }

  close() {
    this.#stream?.abort();
    [this.#stream, this.#listening] = [undefined, false];
  }

  /** @param {Queue} queue */
  view(queue) {
    return h("div", {},
      h("form", { class: "inline", onsubmit: (event) => this.#toggle(event) },
        h("fieldset", { disabled: Boolean(this.#stream) }, filterFields()),
        h("button", { type: "submit" }, this.#stream ? "Stop watching" : "Watch")),
      h("small", { class: "summary" }, this.#summary()),
      h("p", { class: "error", role: "alert" }, visible(this.#failure)),
      this.#messages.length > 0
        ? h("ul", { class: "messages", tabindex: 0, "aria-label": "Messages, newest first" }, this.#messages.map(([n, m]) => messageItem(n, m)))
        : hint(this.#listening
          ? `No message yet. Press Publish, or try: roqctl pub ${queue.name} KEY hello`
          : "This queue stores nothing, so you see only the messages that pass while you watch. Subscribers still get them."));
  }

  #summary() {
    const state = this.#listening ? "Watching." : this.#stream ? "Connecting…" : "";
    const [passed, shown] = [this.#seen + this.#missed, this.#messages.length];
    const seen = passed > 0 ? `${plural(passed, "message")} passed${passed > shown ? `, and the list has ${shown} of them` : ""}.` : "";
    const missed = this.#missed > 0
      ? `It skipped ${plural(this.#missed, "message")}, which may include the newest: it takes only the first ${MAX_PER_SECOND} of each second.`
      : "";
    return [state, seen, missed, this.#missedUnknown && "Some may have been lost on the way."].filter(Boolean).join(" ");
  }

  /** @param {Event} event */
  #toggle(event) {
    event.preventDefault();
    if (this.#stream) this.close();
    else this.start(readFilter(/** @type {HTMLFormElement} */ (event.target)));
    this.#redraw();
  }

  /** @param {AbortController} stream @param {object} filter @param {() => void} settle */
  async #read(stream, filter, settle) {
    let failure = "the connection has ended";
    try {
      const response = await request(`${this.#path}/stream?${new URLSearchParams({ ...filter, preview: "true" })}`, { signal: stream.signal });
      this.#listening = true;
      this.#redraw();
      settle();
      for await (const events of readEvents(response)) {
        for (const event of events) this.#handle(event);
        this.#redraw();
      }
    } catch (error) {
      if (!(error instanceof TypeError)) failure = reason(error); // That is how fetch reports a broken connection.
    }
    settle();
    if (stream.signal.aborted) return;
    this.close();
    this.#failure = `Not watching: ${failure}`;
    this.#redraw();
  }

  /** @param {{type: string, data: any}} event */
  #handle({ type, data }) {
    if (type === "failure") throw new Error(data.error);
    if (type === "message") this.#messages = [[++this.#seen, data], ...this.#messages.slice(0, MAX_SHOWN - 1)];
    if (type === "gap") this.#missed += data.dropped ?? 0;
    if (type === "gap" && data.unknown) this.#missedUnknown = true;
  }
}

/**
 * Yields the server-sent events of each read. An EventSource would not say why a request was refused.
 * @param {Response} response
 */
async function* readEvents(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop() ?? "";
    yield blocks.flatMap((block) => {
      const field = (/** @type {string} */ name) => block.split("\n").find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      const data = field("data");
      return data ? [{ type: field("event") ?? "message", data: JSON.parse(data) }] : [];
    });
  }
}
