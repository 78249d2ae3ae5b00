// Requests that share a link, and are sent again where that is safe.

import { Timeout, Unavailable } from "./errors.js";
import { expected, retry, withDoubt } from "./failures.js";
import { Signal } from "./signal.js";

/** @import { Dialer } from "./dialer.js" */
/** @import { Frames, Link } from "./link.js" */

// The gateway gets this much longer than a request's timeout to say what became of it.
const GRACE_MS = 1000;
// A failure that gateways have reported this often is not about to pass.
const MAX_FAILURES = 8;

/** A link that is opened when it is needed. */
export class Requests {
  #dialer;
  /** @type {Link | null} */
  #link = null;
  #dialing = false;
  /** @type {unknown} */
  #dialError;
  #dialed = new Signal();

  /** @param {Dialer} dialer */
  constructor(dialer) {
    this.#dialer = dialer;
  }

  /** Returns an open link. All who ask meanwhile share one round of the hosts. @param {number} deadline */
  async link(deadline) {
    if (!this.#link) {
      if (!this.#dialing) this.#dial();
      await this.#dialed.wait(deadline + GRACE_MS - performance.now());
    }
    if (this.#link) return this.#link;
    throw this.#dialError ?? new Unavailable("no host has answered in time");
  }

  async #dial() {
    this.#dialing = true;
    this.#dialError = undefined;
    try {
      const link = await this.#dialer.dial();
      link.onClose = (error) => {
        this.#link = null;
        this.#dialer.drop(link, error);
      };
      this.#link = link.error ? null : link;
    } catch (error) {
      this.#dialError = error;
    }
    this.#dialing = false;
    this.#dialed.notify();
  }

  /** Closes the present link, so that the next request tries another host first. @param {import("./errors.js").RoqError} error */
  hangUp(error) {
    this.#link?.close(error);
  }

  /**
   * Returns the answer. The function frames gets the link, and the time that is left.
   * @param {string} verb @param {(link: Link, leftMs: number) => Frames} frames @param {number} timeoutMs @param {boolean} repeatable
   */
  async ask(verb, frames, timeoutMs, repeatable) {
    const deadline = performance.now() + timeoutMs;
    let inDoubt = false;
    let failures = 0;
    for (;;) {
      /** @type {Link | undefined} */
      let link;
      try {
        link = await this.link(deadline);
        const leftMs = Math.max(Math.ceil(deadline - performance.now()), 1);
        return await link.request(verb, frames(link, leftMs), leftMs + GRACE_MS);
      } catch (caught) {
        const error = expected(caught);
        if (link && !link.error) failures++;
        if (error instanceof Unavailable && link?.idle) link.close(error); // Its host may be cut off from the others.
        inDoubt ||= error.inDoubt;
        if (error instanceof Timeout || (inDoubt && !repeatable)) throw error;
        await retry(withDoubt(error, inDoubt), failures < MAX_FAILURES ? deadline : 0);
      }
    }
  }
}
