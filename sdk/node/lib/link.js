// One connection to a gateway, from HELLO until it is lost.

import { setImmediate as nextTurn } from "node:timers/promises";
import { Dealer } from "zeromq";
import { Refused, Timeout, TooLarge, Unavailable } from "./errors.js";
import { fromGateway, withDoubt } from "./failures.js";
import { decode } from "./messages.js";
import { MAX_TIMER_MS } from "./signal.js";

/** @import { RoqError } from "./errors.js" */
/** @typedef {(string | Uint8Array)[]} Frames */
/** @typedef {{curveServerKey?: string, curvePublicKey?: string, curveSecretKey?: string}} Keys */

// With CURVE, a frame that is this much over the largest payload ends the connection.
const SLACK = 128 << 10;

/** A DEALER. Once error is set it is closed, and inDoubt there is about unanswered requests. */
export class Link {
  /** @type {RoqError | null} */
  error = null;
  /** @type {Record<string, number>} */
  limits = {};
  heard = performance.now();
  /** @type {(verb: string, frames: Buffer[]) => void} */
  onMessage = () => {};
  /** @type {(error: RoqError) => void} */
  onClose = () => {};

  #socket;
  /** @type {Map<string, (outcome: Buffer[] | RoqError) => void>} */
  #requests = new Map();
  #serial = 0;
  #silentPings = 0;
  #lastSent = performance.now();
  #stale = false;
  /** @type {NodeJS.Timeout | undefined} */
  #pinger;

  /** @param {string} address @param {Keys} keys */
  constructor(address, keys) {
    this.address = address;
    this.#socket = new Dealer({
      ...keys,
      ipv6: address.startsWith("["),
      linger: 0,
      // The protocol's windows bound both buffers, so a send never waits.
      sendHighWaterMark: 0,
      receiveHighWaterMark: 0,
      sendTimeout: 0,
      // A link is never used again. But with -1, libzmq would drop the last answers unread.
      reconnectInterval: 3_600_000,
    });
    const { events } = this.#socket;
    events.on("connect:retry", () => this.#end(new Unavailable(`${address} takes no connection`, true)));
    // libzmq ends a handshake with neither of these if the host refuses a socket that has no keys.
    let mayLackKeys = !keys.curveServerKey;
    events.on("handshake", () => (mayLackKeys = false));
    events.on("handshake:error:other", () => (mayLackKeys = false));
    events.on("disconnect", () => {
      if (mayLackKeys) return this.#refuse("refuses a client without credentials: pass {credentials: FILE}, or set ROQ_CREDENTIALS");
      const hint = this.#pinger ? "" : " at once: are the credentials missing, or those of another cluster?";
      this.#end(new Unavailable(`${address} has closed the connection${hint}`, true));
    });
    events.on("handshake:error:auth", () => this.#refuse("does not know the key in the credentials"));
    events.on("handshake:error:protocol", () =>
      this.#refuse("failed the handshake: a secured cluster needs credentials, and an open one takes none"));
  }

  /** Connects, and waits for the gateway's WELCOME. @param {number} linkTimeoutMs @param {number} waitMs */
  async open(linkTimeoutMs, waitMs) {
    this.#socket.connect(`tcp://${this.address}`);
    this.#read();
    const hello = JSON.stringify({ version: 1, timeout_ms: Math.ceil(linkTimeoutMs) });
    const [limits] = await this.#ask("", ["HELLO", hello], waitMs).catch((error) => {
      throw error instanceof Timeout ? new Timeout(`${error.message}: is that the port of a gateway, 5200 by default?`) : error;
    });
    if (this.error) throw this.error;
    this.limits = decode(limits);
    this.#pinger = setInterval(() => this.#ping(), this.limits.ping_ms);
  }

  /** Begins to close if the event loop was blocked for so long that the gateway may have given the link up. */
  isUsable() {
    if (!this.#stale && performance.now() - this.#lastSent > 0.9 * this.limits.timeout_ms) {
      this.#stale = true;
      this.#end(new Unavailable(`this process has paused for too long to keep its link to ${this.address}`, true));
    }
    return !this.error && !this.#stale;
  }

  /** Sends a message. If the link is lost, its owner learns of that from onClose. @param {Frames} frames */
  send(frames) {
    if (!this.isUsable()) return;
    this.#lastSent = performance.now();
    this.#socket.send(frames).catch((error) => this.#end(new Unavailable(`${this.address}: ${error.message}`, true)));
  }

  /** Returns the error for a message that could cost the whole connection. @param {number} payload */
  sizeError(payload, others = 0) {
    const limit = this.limits.max_payload;
    if (payload > limit) return new TooLarge(`a payload of ${payload} bytes is over the limit of ${limit}`);
    return others > limit + SLACK ? new TooLarge(`a key and options of ${others} bytes are over the limit`) : null;
  }

  /**
   * Returns the frames that follow the tag in the answer.
   * @param {string} verb @param {Frames} frames @param {number} timeoutMs
   */
  request(verb, frames, timeoutMs, tag = `r${this.#serial++}`) {
    return this.#ask(tag, [verb, tag, ...frames], timeoutMs);
  }

  /** Whether every request has its answer. */
  get idle() {
    return this.#requests.size === 0;
  }

  /** @param {string} tag @param {Frames} frames @param {number} timeoutMs @returns {Promise<Buffer[]>} */
  #ask(tag, frames, timeoutMs) {
    return new Promise((resolve, reject) => {
      if (!this.isUsable()) return reject(new Unavailable(this.error?.message ?? `the link to ${this.address} is closing`));
      const giveUp = () => this.#requests.get(tag)?.(new Timeout(`${this.address} has not answered in time`, true));
      const timer = setTimeout(giveUp, Math.min(Math.max(timeoutMs, 0), MAX_TIMER_MS));
      this.#requests.set(tag, (outcome) => {
        clearTimeout(timer);
        this.#requests.delete(tag);
        if (Array.isArray(outcome)) resolve(outcome);
        else reject(outcome);
      });
      this.send(frames);
    });
  }

  #ping() {
    // Pings are counted, since a clock would blame the gateway for a blocked event loop.
    if (this.#silentPings * this.limits.ping_ms >= this.limits.timeout_ms) {
      this.close(new Unavailable(`${this.address} has gone silent`, true));
      return;
    }
    this.#silentPings++;
    this.send(["PING"]);
  }

  async #read() {
    try {
      for await (const [verb, ...frames] of this.#socket) {
        if (this.error) return;
        this.heard = performance.now();
        this.#silentPings = 0;
        this.#dispatch(verb.toString(), frames);
      }
    } catch (error) {
      this.close(new Unavailable(`reading from ${this.address}: ${error}`, true));
    }
  }

  /** @param {string} verb @param {Buffer[]} frames */
  #dispatch(verb, frames) {
    const answer = ["OK", "CLOSED", "FAILED"].includes(verb) && this.#requests.get(frames[0].toString());
    if (answer) answer(verb === "FAILED" ? fromGateway(decode(frames[1])) : frames.slice(1));
    else if (verb === "WELCOME") this.#requests.get("")?.(frames);
    else if (verb === "ERROR") this.close(new Unavailable(`${this.address} may be too old for this library: ${frames[0]}`));
    else if (verb === "BYE") this.close(new Unavailable(`${this.address} is shutting down`));
    else this.onMessage(verb, frames);
  }

  /** @param {string} reason */
  #refuse(reason) {
    this.close(new Refused(`${this.address} ${reason}`, this.#pinger !== undefined));
  }

  /** Closes once the last answers are read, since they decide what is in doubt. @param {RoqError} error */
  async #end(error) {
    do await nextTurn();
    while (!this.error && this.#socket.readable);
    this.close(error);
  }

  /** Closes the socket, and fails what waits on it. @param {RoqError} error */
  close(error) {
    if (this.error) return;
    this.error = error;
    clearInterval(this.#pinger);
    this.#socket.close();
    for (const answer of this.#requests.values()) answer(withDoubt(error, error.inDoubt));
    this.onClose(error);
  }
}
