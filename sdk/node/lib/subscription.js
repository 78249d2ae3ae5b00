// A subscription: its buffer, its position, and its way back after a lost link.

import { Closed, Gap, Timeout } from "./errors.js";
import { expected, fromGateway, isPassing, retry } from "./failures.js";
import { decode, message, refuseUnknown } from "./messages.js";
import { Signal } from "./signal.js";

/** @import { Dialer } from "./dialer.js" */
/** @import { RoqError } from "./errors.js" */
/** @import { Link } from "./link.js" */

/**
 * @typedef {object} Plan
 * @property {"SUBSCRIBE" | "KPIS"} verb
 * @property {import("./messages.js").Document} request
 * @property {number} timeoutMs
 * @property {(text: string) => void} warn
 * @property {(gap: Gap) => unknown} [onGap]
 */

const TAG = "s";
const REPORT_INTERVAL_MS = 100;
// KPIs have no flow control, so only this many of the newest are kept.
const MAX_KPIS = 4096;

/**
 * An async iterator for one loop at a time. Leaving the loop does not close it.
 * @template T
 */
export class Subscription {
  #dialer;
  #plan;
  /** @type {Link | null} */
  #link = null;
  #opened = false;
  #opening = false;
  #changed = new Signal();
  /** @type {RoqError | null} */
  #error = null;
  #errorThrown = false;
  #ended = false;
  #transient = false;
  #missed = false;
  #released = false;
  /** @type {{item: any, position?: string}[]} */
  #buffer = [];
  // The counts start anew with each link, and the positions go on.
  #given = 0;
  #handled = 0;
  #reported = 0;
  /** @type {string | undefined} */
  #handledPosition;
  /** @type {NodeJS.Timeout | undefined} */
  #reporter;
  /** @type {Promise<void> | undefined} */
  #closing;

  /**
   * A start from which a new subscription goes on after the last message of this one.
   * @type {string | undefined}
   */
  position;
  /** Whether another subscriber had the name, and no message has come since. */
  standby = false;

  /** @param {Dialer} dialer @param {Plan} plan */
  constructor(dialer, plan) {
    this.#dialer = dialer;
    this.#plan = plan;
  }

  /**
   * Subscribes, on one host after the other. Programs use Client.subscribe.
   * @template T @param {Dialer} dialer @param {Plan} plan @returns {Promise<Subscription<T>>}
   */
  static async open(dialer, plan) {
    const subscription = new Subscription(dialer, plan);
    await subscription.#open(performance.now() + plan.timeoutMs);
    return subscription;
  }

  get closed() {
    return this.#closing !== undefined;
  }

  /**
   * Counts the last message as handled, and returns the next, or null at the end. It throws Timeout if none comes in time.
   * @returns {Promise<T | null>}
   */
  async next({ timeoutMs = Infinity, ...rest } = {}) {
    refuseUnknown(rest);
    const deadline = performance.now() + timeoutMs;
    while (!this.closed) {
      this.#countHandled();
      const item = this.#take();
      if (item instanceof Gap) {
        if (!this.#plan.onGap) throw item;
        await this.#plan.onGap(item);
      } else if (item) {
        return item;
      } else {
        this.#check();
        this.#report();
        if (this.#ended) {
          await this.close(); // This frees the name for its next subscriber.
          break;
        }
        this.#reopen();
        await this.#wait(deadline, "no message has come in time", false);
      }
    }
    return null;
  }

  /** @returns {AsyncGenerator<T, void>} */
  async *[Symbol.asyncIterator]() {
    for (let item = await this.next(); item; item = await this.next()) yield item;
  }

  /** Counts the last message as handled, and waits until the name has stored that. */
  async commit() {
    if (this.closed && this.#ended && this.#handled === this.#given && this.#buffer.length === 0) return;
    if (this.closed) throw new Closed("the subscription is closed");
    this.#countHandled();
    await this.#store();
  }

  /** Commits, and ends the subscription. */
  close() {
    if (!this.closed) this.#countHandled();
    return this.abort();
  }

  /** Ends the subscription, and leaves the last message to the name's next subscriber. */
  async abort() {
    if (this.#closing) return this.#closing.catch(() => {}); // The first caller gets the error.
    this.#closing = this.#close();
    this.#changed.notify();
    return this.#closing;
  }

  #countHandled() {
    this.#handled = this.#given;
    this.#handledPosition = this.position;
    if (this.#handled > this.#reported) this.#reporter ??= setTimeout(() => this.#report(), REPORT_INTERVAL_MS);
  }

  #report() {
    clearTimeout(this.#reporter);
    this.#reporter = undefined;
    if (this.#handled > this.#reported && this.#plan.verb === "SUBSCRIBE") this.#link?.send(["HANDLED", TAG, String(this.#handled)]);
    this.#reported = this.#handled;
  }

  #take() {
    if (this.#missed) {
      this.#missed = false;
      return new Gap(null);
    }
    const entry = this.#buffer.shift();
    if (!entry) return null;
    this.#given++;
    this.position = entry.position ?? this.position;
    return entry.item;
  }

  #check() {
    if (!this.#error) return;
    this.#errorThrown = true;
    throw this.#error;
  }

  /** @param {number} deadline @param {string} complaint @param {boolean} inDoubt */
  async #wait(deadline, complaint, inDoubt) {
    const leftMs = deadline - performance.now();
    if (leftMs <= 0) throw new Timeout(complaint, inDoubt);
    await this.#changed.wait(leftMs);
  }

  /** @param {number} deadline */
  async #open(deadline) {
    while (!this.#released) {
      try {
        return await this.#subscribe();
      } catch (error) {
        await retry(error, deadline);
      }
    }
  }

  async #subscribe() {
    const link = await this.#dialer.dial();
    if (this.#released) return link.close(new Closed("the subscription is closed"));
    if (link.error) throw link.error;
    link.onMessage = (verb, frames) => this.#receive(link, verb, frames);
    link.onClose = (error) => this.#lose(link, error);
    this.#link = link;
    const { verb, request, timeoutMs } = this.#plan;
    const frames = [JSON.stringify({ ...request, resume: this.#handledPosition })];
    const [answer] = await link.request(verb, frames, timeoutMs, TAG).catch((error) => {
      link.close(error);
      throw error;
    });
    if (link.error) throw link.error;
    const { durable, standby = false, position } = decode(answer);
    this.#opened = true;
    this.#missed = this.#transient;
    this.#transient = verb === "SUBSCRIBE" && !durable;
    if (!this.position) this.position = this.#handledPosition = position;
    this.standby = standby && this.#buffer.length === 0;
    if (this.standby) this.#plan.warn(`standing by: another subscriber has the name ${request.name}`);
  }

  async #reopen() {
    if (this.#link || this.#opening) return;
    this.#opening = true;
    try {
      await this.#open(Infinity);
    } catch (error) {
      this.#error = expected(error);
    }
    this.#opening = false;
    this.#changed.notify();
  }

  /** @param {Link} link @param {string} verb @param {Buffer[]} frames */
  #receive(link, verb, [tag, ...frames]) {
    if (verb === "MSG") {
      const parts = decode(frames[2]);
      this.#buffer.push({ item: message(frames[0], frames[1], parts), position: parts.position });
      this.standby = false;
    } else if (verb === "GAP") {
      const { unknown, dropped = 0, rewound = false, position } = decode(frames[0]);
      this.#buffer.push({ item: new Gap(unknown ? null : dropped, rewound), position });
    } else if (verb === "KPI") {
      this.#buffer.push({ item: decode(frames[0]) });
      if (this.#buffer.length > MAX_KPIS) this.#buffer.shift();
    } else if (verb === "END") {
      this.#ended = true;
    } else if (verb === "FAILED" && tag.toString() === TAG) {
      link.close(fromGateway(decode(frames[0])));
    }
    this.#changed.notify();
  }

  /** @param {Link} link @param {RoqError} error */
  #lose(link, error) {
    this.#link = null;
    this.#ended &&= this.#buffer.length === 0;
    this.#buffer = [];
    this.#given = this.#handled = this.#reported = 0;
    if (isPassing(error)) {
      if (this.#opened) this.#plan.warn(`the subscription to ${this.#plan.request.queue} will resume: ${error.message}`);
      this.#dialer.drop(link, error);
    } else {
      this.#error = error;
    }
    this.#opened = false;
    this.#changed.notify();
  }

  async #store() {
    const deadline = performance.now() + this.#plan.timeoutMs;
    while (this.#plan.request.name && this.#handledPosition) {
      this.#check();
      this.#reopen();
      const link = this.#link;
      if (!link || !this.#opened) {
        await this.#wait(deadline, "the position was not stored in time", true);
        continue;
      }
      try {
        await link.request("COMMIT", [JSON.stringify({ subscription: TAG, count: this.#handled })], deadline - performance.now());
        return;
      } catch (error) {
        if (!link.error) await retry(error, deadline); // Otherwise the next round deals with the lost link.
      }
    }
  }

  async #close() {
    try {
      if (!this.#errorThrown) await this.#store();
      if (this.#opened && this.#plan.request.name) {
        await this.#link?.request("UNSUBSCRIBE", [], this.#plan.timeoutMs, TAG).catch((error) => {
          if (!isPassing(error)) throw error; // Otherwise the position is stored, and the name is freed with the link.
        });
      }
    } finally {
      this.#released = true;
      this.#link?.close(new Closed("the subscription is closed"));
      this.#report();
    }
  }
}
