// One sender's share of a client's pipeline.

/** @import { Data, Delivery, PublishOptions } from "./messages.js" */

/** Sends to one queue without waiting, and reports on its own messages alone. */
export class Publisher {
  #pipeline;
  #queue;

  /** Programs use Client.publisher. @param {import("./pipeline.js").Pipeline} pipeline @param {string} queue */
  constructor(pipeline, queue) {
    this.#pipeline = pipeline;
    this.#queue = queue;
  }

  /**
   * Takes a message, and waits only until there is room for more. If earlier ones have failed, it throws DeliveryError instead.
   * @param {Data} key @param {Data} payload @param {PublishOptions} [options] @returns {Promise<Delivery>}
   */
  async send(key, payload, options = {}) {
    this.#pipeline.report([this]);
    const pending = this.#pipeline.add({ ...options, queue: this.#queue, key, payload }, this);
    await this.#pipeline.room();
    return { wait: () => this.#pipeline.watch(pending) };
  }

  /** Waits for the messages so far. It throws DeliveryError for those that have failed. */
  flush() {
    return this.#pipeline.flush(this);
  }
}
