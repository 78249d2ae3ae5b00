// Lets a worker's jobs outlast a gateway that stops.

import { Closed } from "./errors.js";
import { expected, isPassing, pause } from "./failures.js";
import { decode } from "./messages.js";
import { Requests } from "./requests.js";
import { MAX_TIMER_MS, Signal } from "./signal.js";

/** @import { Dialer } from "./dialer.js" */
/** @import { Link } from "./link.js" */
/** @import { Answer, Report } from "./work.js" */

/**
 * A job, which is answered on the link that it came by, until it is detached.
 * @typedef {{id: string, link: Link, job: Extract<Report, {kind: "job"}>, detached?: boolean, answer?: Answer}} Lease
 */

// A handler has the last sixth of the ack timeout to stop in.
const USABLE = 5 / 6;

/** Extends and answers detached jobs, at any gateway. */
export class Keeper {
  /** The worker notifies this when a job has its answer. */
  answered = new Signal();
  #dialer;
  #requests;
  #group;
  #timeoutMs;
  #lose;
  /** @type {Set<Promise<boolean>>} */
  #tasks = new Set();

  /** @param {Dialer} dialer @param {string} group @param {number} timeoutMs @param {(lease: Lease, why: string) => void} lose */
  constructor(dialer, group, timeoutMs, lose) {
    this.#dialer = dialer;
    this.#requests = new Requests(dialer);
    this.#group = group;
    this.#timeoutMs = timeoutMs;
    this.#lose = lose;
  }

  /**
   * Keeps a job whose attempt lasts for so long, unless it is extended.
   * @param {Lease} lease @param {string} token @param {number} leftMs
   */
  add(lease, token, leftMs) {
    lease.detached = true;
    const task = this.#keep(lease, token, leftMs).finally(() => {
      this.#tasks.delete(task);
      if (this.#tasks.size === 0) this.#requests.hangUp(new Closed("no job is detached"));
    });
    this.#tasks.add(task);
  }

  /** Waits for the jobs that are left, and reports whether all their answers are stored. */
  async finish() {
    return (await Promise.all(this.#tasks)).every(Boolean);
  }

  /** @param {Lease} lease @param {string} token @param {number} leftMs */
  async #keep(lease, token, leftMs) {
    /** @param {number} ms */
    const loseAfter = (ms) => setTimeout(() => this.#lose(lease, "no host could be reached in time"), Math.min(Math.max(ms, 0), MAX_TIMER_MS));
    let expiry = loseAfter(leftMs * USABLE);
    try {
      while (!lease.job.lost[0]) {
        const began = performance.now();
        const { answer } = lease;
        const ackTimeoutMs = await this.#ask([answer?.verb ?? "EXTEND", token, ...(answer?.frames ?? [])]);
        if (ackTimeoutMs === null) {
          await pause();
          continue;
        }
        if (answer) return true;
        clearTimeout(expiry);
        expiry = loseAfter(began + ackTimeoutMs * USABLE - performance.now());
        const untilDue = () => began + ackTimeoutMs / 4 - performance.now();
        while (!lease.answer && !this.#dialer.closed && untilDue() > 0) await this.answered.wait(untilDue());
      }
    } catch (caught) {
      this.#lose(lease, expected(caught).message);
    } finally {
      clearTimeout(expiry);
    }
    return false;
  }

  /**
   * Returns the group's ack timeout, or null after a failure that may pass.
   * @param {import("./link.js").Frames} frames @returns {Promise<number | null>}
   */
  async #ask(frames) {
    try {
      const link = await this.#requests.link(performance.now() + this.#timeoutMs);
      const [group] = await link.request("ANSWER", [this.#group, ...frames], this.#timeoutMs);
      return decode(group).ack_timeout_ms;
    } catch (caught) {
      const error = expected(caught);
      if (!isPassing(error)) throw error;
      this.#requests.hangUp(error);
      return null;
    }
  }
}
