// Pipelined publishing, in order, over one link at a time.

import { Closed, DeliveryError, RoqError, Timeout, Unavailable } from "./errors.js";
import { expected, fromGateway, isPassing, pause, withDoubt } from "./failures.js";
import { decode, receipt, sendFrames } from "./messages.js";
import { Signal } from "./signal.js";

/** @import { Dialer } from "./dialer.js" */
/** @import { Link } from "./link.js" */
/** @import { Outgoing, Receipt } from "./messages.js" */

/**
 * A message on its way, and then its outcome.
 * @typedef {object} Pending
 * @property {Outgoing} message
 * @property {object} [sender] It is the one to hear of a failure.
 * @property {Buffer[]} frames
 * @property {number} size
 * @property {number} deadline
 * @property {boolean} inDoubt
 * @property {number[] | RoqError} [outcome]
 * @property {Promise<Receipt>} [promise]
 * @property {() => void} [settle]
 */

// A send waits while this much has no outcome.
const MAX_MESSAGES = 8192;
const MAX_BYTES = 32 << 20;

export class Pipeline {
  #dialer;
  #timeoutMs;
  /** @type {Link | null} */
  #link = null;
  /** @type {RoqError | null} */
  #cause = null;
  #changed = new Signal();
  #progress = new Signal();
  // From the oldest to the newest, messages are in these three.
  /** @type {Pending[]} */
  #retries = [];
  /** @type {Pending[]} */
  #sent = [];
  /** @type {Pending[]} */
  #unsent = [];
  /** @type {Map<object | undefined, Map<Pending, RoqError>>} by sender */
  #failures = new Map();
  #count = 0;
  #bytes = 0;
  #running = false;
  #closed = false;

  /** @param {Dialer} dialer @param {number} timeoutMs */
  constructor(dialer, timeoutMs) {
    this.#dialer = dialer;
    this.#timeoutMs = timeoutMs;
  }

  /** @param {Outgoing} message @param {object} [sender] */
  add(message, sender) {
    if (this.#closed) throw new Closed("the client is closed");
    const frames = sendFrames(message);
    const size = frames.reduce((sum, frame) => sum + frame.length, 0);
    /** @type {Pending} */
    const pending = { message, sender, frames, size, deadline: performance.now() + this.#timeoutMs, inDoubt: false };
    this.#count++;
    this.#bytes += size;
    this.#unsent.push(pending);
    this.#send();
    if (!this.#running) this.#run();
    return pending;
  }

  /** Waits until there is room for another message. */
  async room() {
    while (this.#count >= MAX_MESSAGES || this.#bytes >= MAX_BYTES) await this.#progress.wait();
  }

  /** Returns a message's promise, which then reports its failure in place of flush. @param {Pending} pending */
  watch(pending) {
    const failures = this.#failures.get(pending.sender);
    if (failures?.delete(pending) && failures.size === 0) this.#failures.delete(pending.sender);
    pending.promise ??= new Promise((resolve, reject) => {
      pending.settle = () => (Array.isArray(pending.outcome) ? resolve(receipt(pending.outcome)) : reject(pending.outcome));
      if (pending.outcome) pending.settle();
    });
    return pending.promise;
  }

  /** Throws the failures that these senders have not heard of. @param {(object | undefined)[]} senders */
  report(senders) {
    if (this.#failures.size === 0) return;
    const failures = senders.flatMap((sender) => Array.from(this.#failures.get(sender) ?? [], ([{ message }, error]) => ({ message, error })));
    for (const sender of senders) this.#failures.delete(sender);
    if (failures.length > 0) throw new DeliveryError(failures);
  }

  /** Waits until each of a sender's messages so far has an outcome, and then reports. @param {object} sender */
  async flush(sender) {
    for (const pending of [...this.#retries, ...this.#sent, ...this.#unsent]) {
      while (pending.sender === sender && !pending.outcome) await this.#progress.wait();
    }
    this.report([sender]);
  }

  /** Waits for all messages, and reports for all senders. */
  async close() {
    this.#closed = true;
    while (this.#count > 0) await this.#progress.wait();
    this.report([...this.#failures.keys()]);
  }

  /** Keeps a link open, and the deadlines, for as long as there are messages. */
  async #run() {
    this.#running = true;
    while (this.#count > 0) {
      if (this.#link) {
        await this.#changed.wait(250);
        if (!this.#link) await pause();
      } else {
        await this.#connect();
      }
      this.#expire();
      this.#send();
    }
    this.#running = false;
  }

  async #connect() {
    try {
      const link = await this.#dialer.dial();
      link.onMessage = (verb, frames) => verb === "RECEIPTS" && this.#receive(decode(frames[0]));
      link.onClose = (error) => this.#lose(link, error);
      this.#link = link.error ? null : link;
    } catch (caught) {
      const error = expected(caught);
      this.#cause = error;
      if (isPassing(error)) await pause();
      else for (const pending of this.#unsent.splice(0)) this.#fail(pending, error);
    }
  }

  #expire() {
    const now = performance.now();
    if (this.#sent[0]?.deadline <= now) this.#link?.close(new Timeout(`no receipt came within ${this.#timeoutMs} ms`, true));
    const live = this.#unsent.findIndex((pending) => pending.deadline > now);
    for (const pending of this.#unsent.splice(0, live < 0 ? Infinity : live)) {
      this.#fail(pending, this.#cause ?? new Timeout("it was not sent in time"));
    }
  }

  #send() {
    const link = this.#link;
    if (!link?.isUsable() || this.#retries.length > 0) return;
    for (const pending of this.#unsent.splice(0, link.limits.max_unanswered - this.#sent.length)) {
      const payload = pending.frames[1].length;
      const error = link.sizeError(payload, pending.size - payload);
      if (error) {
        this.#fail(pending, error);
      } else {
        this.#sent.push(pending);
        link.send(["SEND", ...pending.frames]);
      }
    }
  }

  /** @param {(number[] | import("./failures.js").Failure)[]} elements */
  #receive(elements) {
    for (const [i, pending] of this.#sent.splice(0, elements.length).entries()) {
      const element = elements[i];
      if (Array.isArray(element)) {
        // A later message is stored, so those that wait for a retry would be out of order.
        for (const overtaken of this.#retries.splice(0)) this.#fail(overtaken, this.#cause ?? new Unavailable("it was overtaken"));
        this.#cause = null;
        this.#finish(pending, element);
      } else {
        this.#retryOrFail(pending, fromGateway(element));
      }
    }
    if (this.#cause && this.#retries.length > 0 && this.#sent.length === 0) this.#link?.close(this.#cause);
    this.#send();
  }

  /** @param {Link} link @param {RoqError} error */
  #lose(link, error) {
    this.#dialer.drop(link, error);
    this.#link = null;
    for (const pending of this.#sent.splice(0)) this.#retryOrFail(pending, error);
    this.#unsent = [...this.#retries.splice(0), ...this.#unsent];
    this.#changed.notify();
  }

  /** @param {Pending} pending @param {RoqError} error */
  #retryOrFail(pending, error) {
    pending.inDoubt ||= error.inDoubt;
    if (isPassing(error) && (pending.message.id || !pending.inDoubt)) {
      this.#cause = error;
      this.#retries.push(pending);
    } else {
      this.#fail(pending, error);
    }
  }

  /** @param {Pending} pending @param {RoqError} cause */
  #fail(pending, cause) {
    this.#finish(pending, withDoubt(cause, pending.inDoubt));
  }

  /** @param {Pending} pending @param {number[] | RoqError} outcome */
  #finish(pending, outcome) {
    this.#count--;
    this.#bytes -= pending.size;
    pending.outcome = outcome;
    if (pending.settle) pending.settle();
    else if (outcome instanceof RoqError) this.#failures.set(pending.sender, (this.#failures.get(pending.sender) ?? new Map()).set(pending, outcome));
    this.#progress.notify();
    if (this.#count === 0) this.#changed.notify();
  }
}
