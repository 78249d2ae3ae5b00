// What a program can do with a cluster.

import { AsyncLocalStorage } from "node:async_hooks";
import { address, Dialer, readKeys } from "./dialer.js";
import { Closed, Malformed, NoMessage } from "./errors.js";
import { retry } from "./failures.js";
import { decode, message, plainHeaders, refuseUnknown, several, startText, toBuffer, topic, whole } from "./messages.js";
import { Pipeline } from "./pipeline.js";
import { Publisher } from "./publisher.js";
import { Requests } from "./requests.js";
import { MAX_TIMER_MS } from "./signal.js";
import { Subscription } from "./subscription.js";
import { work } from "./work.js";

/** @import { Data, Document, Job, Message, PublishOptions, Receipt } from "./messages.js" */

/**
 * @typedef {object} ConnectOptions
 * @property {string} [credentials] A credentials file, by default that of ROQ_CREDENTIALS.
 * @property {number} [timeoutMs] The limit for a publish or a request, 30,000 by default.
 * @property {number} [linkTimeoutMs] A host that is silent for so long is given up, after 10,000 by default.
 * @property {(text: string) => void} [warn] It is told of lost links and failed handlers, and is console.warn by default.
 */

/**
 * The keys to get, and where to start: "now", "start", "last", a time, or a subscription's position.
 * @typedef {{prefix?: string | string[], match?: string | string[], start?: string | Date}} Selection
 */
/** @typedef {Selection & {name?: string, untilEnd?: boolean, onGap?: (gap: import("./errors.js").Gap) => unknown}} SubscribeOptions */
/**
 * @typedef {Selection & {maxAttempts?: number, ackTimeoutMs?: number, minBackoffMs?: number, maxBackoffMs?: number,
 *   results?: string, allResults?: boolean, deadTo?: string, ordered?: boolean, holdOnDead?: boolean}} GroupSettings
 */
/** @typedef {GroupSettings & {concurrency?: number, maxJobs?: number, create?: boolean, signal?: AbortSignal}} WorkOptions */
/**
 * @typedef {{ifNotExists?: boolean, durable?: boolean, replicas?: number, maxAgeMs?: number, maxBytes?: number,
 *   whenFull?: "drop-oldest" | "refuse", keyed?: boolean, keyParts?: number, dedupeWindowMs?: number, keepLast?: boolean,
 *   host?: string, noPlainPorts?: boolean}} QueueSettings
 */

const CONNECT_TIMEOUT_MS = 5000;

/** @type {AsyncLocalStorage<Promise<void>>} In a handler, this holds its worker. */
const handling = new AsyncLocalStorage();

/** @param {object} fields */
const hasValues = (fields) => Object.values(fields).some(Boolean);

/** @param {GroupSettings} settings */
function groupSettings({ prefix, match, start, maxAttempts, ackTimeoutMs, minBackoffMs, maxBackoffMs, results, allResults, deadTo,
  ordered, holdOnDead, ...rest }) {
  refuseUnknown(rest);
  return {
    prefixes: several(prefix), patterns: several(match), from: startText(start), max_attempts: maxAttempts,
    ack_timeout_ms: whole(ackTimeoutMs), min_backoff_ms: whole(minBackoffMs), max_backoff_ms: whole(maxBackoffMs),
    results, all_results: allResults, dead_to: deadTo, ordered, hold_on_dead: holdOnDead,
  };
}

/**
 * Connects to one of the hosts, each HOST or HOST:GATEWAY_PORT.
 * @param {string | string[]} [hosts] @param {ConnectOptions} [options]
 */
export async function connect(hosts = "127.0.0.1", options = {}) {
  const { credentials = process.env.ROQ_CREDENTIALS, timeoutMs = 30_000, linkTimeoutMs = 10_000, warn = console.warn, ...rest } = options;
  refuseUnknown(rest);
  const addresses = (typeof hosts === "string" ? hosts.split(",") : hosts).map(address);
  if (addresses.length === 0) throw new Malformed("the list of hosts is empty");
  if (!(timeoutMs > 0 && timeoutMs <= MAX_TIMER_MS)) throw new Malformed("timeoutMs must be above 0, and at most 24 days");
  if (!(linkTimeoutMs >= 1000 && linkTimeoutMs <= 600_000)) throw new Malformed("linkTimeoutMs goes from 1,000 to 600,000");
  const dialer = new Dialer({ addresses, keys: credentials ? await readKeys(credentials) : {}, linkTimeoutMs });
  const requests = new Requests(dialer);
  const deadline = performance.now() + Math.min(timeoutMs, CONNECT_TIMEOUT_MS);
  try {
    while (!(await requests.link(performance.now() + timeoutMs).catch((error) => retry(error, deadline))));
  } catch (error) {
    dialer.close();
    throw error;
  }
  return new Client(dialer, requests, timeoutMs, warn);
}

/** A connection to a cluster. It keeps the process alive until it is closed. */
export class Client {
  #dialer;
  #requests;
  #calls;
  #pipeline;
  #timeoutMs;
  #warn;
  /** @type {Subscription<any>[]} */
  #subscriptions = [];
  /** @type {Set<Promise<void>>} */
  #workers = new Set();
  #stop = new AbortController();
  #abandon = new AbortController();
  /** @type {Promise<void> | undefined} */
  #closing;
  /** @type {Promise<void> | undefined} This is the worker whose handler has called close. */
  #closedBy;

  /**
   * Programs use connect.
   * @param {Dialer} dialer @param {Requests} requests @param {number} timeoutMs @param {(text: string) => void} warn
   */
  constructor(dialer, requests, timeoutMs, warn) {
    this.#dialer = dialer;
    this.#requests = requests;
    this.#calls = new Requests(dialer); // A queue that is slow to take calls holds up their link.
    this.#pipeline = new Pipeline(dialer, timeoutMs);
    this.#timeoutMs = timeoutMs;
    this.#warn = warn;
  }

  /**
   * Publishes a message, and resolves once it is confirmed.
   * @param {string} queue @param {Data} key @param {Data} payload @param {PublishOptions} [options] @returns {Promise<Receipt>}
   */
  async publish(queue, key, payload, options = {}) {
    return this.#pipeline.watch(this.#pipeline.add({ ...options, queue, key, payload }));
  }

  /** Returns a publisher for many messages. It costs nothing, so give each task its own. @param {string} queue */
  publisher(queue) {
    return new Publisher(this.#pipeline, queue);
  }

  /** @param {string} queue @param {SubscribeOptions} [options] @returns {Promise<Subscription<Message>>} */
  async subscribe(queue, options = {}) {
    const { prefix, match, start, name, untilEnd, onGap, ...rest } = options;
    refuseUnknown(rest);
    const request = { queue, prefixes: several(prefix), patterns: several(match), from: startText(start), name, until_end: untilEnd };
    return this.#open("SUBSCRIBE", request, onGap);
  }

  /** Subscribes to the queue's periodic reports. @param {string} queue @returns {Promise<Subscription<Document>>} */
  kpis(queue) {
    return this.#open("KPIS", { queue });
  }

  /** @param {"SUBSCRIBE" | "KPIS"} verb @param {Document} request @param {SubscribeOptions["onGap"]} [onGap] */
  async #open(verb, request, onGap) {
    /** @type {Subscription<any>} */
    const subscription = await Subscription.open(this.#dialer, { verb, request, onGap, timeoutMs: this.#timeoutMs, warn: this.#warn });
    this.#subscriptions = [...this.#subscriptions.filter((other) => !other.closed), subscription];
    return subscription;
  }

  /**
   * Runs jobs until the signal aborts, or the client closes. Then it lets the running ones finish.
   * @param {string} queue @param {string} group @param {(job: Job) => unknown} handler @param {WorkOptions} [options]
   */
  async work(queue, group, handler, options = {}) {
    const { concurrency = 1, maxJobs, create = true, signal, ...settings } = options;
    if (typeof handler !== "function") throw new TypeError("the handler must be a function");
    if (!(concurrency >= 1)) throw new Malformed("the concurrency must be at least 1");
    if (this.#stop.signal.aborted) throw new Closed("the client is closed");
    if (signal?.aborted) return;
    const request = { queue, group, concurrency, no_create: !create, settings: groupSettings(settings) };
    const plan = { target: this.#dialer.target, request, maxJobs, timeoutMs: this.#timeoutMs };
    const stop = AbortSignal.any(signal ? [signal, this.#stop.signal] : [this.#stop.signal]);
    /** @type {Promise<void>} */
    const working = work(plan, (job) => handling.run(working, handler, job), stop, AbortSignal.any([this.#abandon.signal]), this.#warn);
    this.#workers.add(working);
    try {
      await working;
    } finally {
      this.#workers.delete(working);
      if (this.#closedBy === working) await this.#closing;
    }
  }

  /**
   * Publishes a job, and returns its result.
   * @param {string} queue @param {Data} key @param {Data} payload
   * @param {{group?: string, headers?: Record<string, string>, timeoutMs?: number}} [options]
   * @returns {Promise<Buffer>}
   */
  async call(queue, key, payload, options = {}) {
    const { group, headers, timeoutMs = this.#timeoutMs, ...rest } = options;
    refuseUnknown(rest);
    const [name, body] = [topic(queue, key), toBuffer(payload)];
    const answer = await this.#calls.ask("CALL", (link, leftMs) => {
      const text = JSON.stringify({ group, headers: plainHeaders(headers), timeout_ms: whole(leftMs) });
      const error = link.sizeError(body.length, name.length + Buffer.byteLength(text));
      if (error) throw error;
      return [name, body, text];
    }, timeoutMs, false);
    return answer[1];
  }

  /** Returns a key's last value, or null if it has none. @param {string} queue @param {Data} key @returns {Promise<Message | null>} */
  async get(queue, key) {
    try {
      const [parts, payload] = await this.#ask("GET", topic(queue, key), true);
      return message(toBuffer(key), payload, decode(parts));
    } catch (error) {
      if (error instanceof NoMessage) return null;
      throw error;
    }
  }

  /** Deletes a key's last value. @param {string} queue @param {Data} key */
  async forget(queue, key) {
    await this.#ask("FORGET", topic(queue, key), false);
  }

  /**
   * Creates a queue, and describes it. A setting of a durable or keyed queue makes it one.
   * @param {string} name @param {QueueSettings} [settings] @returns {Promise<Document>}
   */
  async createQueue(name, settings = {}) {
    const { ifNotExists = false, durable, replicas, maxAgeMs, maxBytes, whenFull, keyed, keyParts, dedupeWindowMs, keepLast, host,
      noPlainPorts, ...rest } = settings;
    refuseUnknown(rest);
    const storage = { replicas, max_age_ms: whole(maxAgeMs), max_bytes: maxBytes, when_full: whenFull };
    const keys = { key_parts: keyParts, dedupe_window_ms: whole(dedupeWindowMs), keep_last: keepLast };
    const isKeyed = keyed || hasValues(keys);
    const request = {
      name, host, no_plain_ports: noPlainPorts, if_not_exists: ifNotExists,
      keyed: isKeyed ? keys : undefined, storage: durable || isKeyed || hasValues(storage) ? storage : undefined,
    };
    return decode((await this.#ask("CREATE-QUEUE", JSON.stringify(request), ifNotExists))[0]);
  }

  /** Creates a group, unless it exists with these settings. @param {string} queue @param {string} group @param {GroupSettings} [settings] */
  async createGroup(queue, group, settings = {}) {
    await this.#ask("CREATE-GROUP", JSON.stringify({ queue, group, settings: groupSettings(settings) }), true);
  }

  /** Returns the queue's figures over the last second. @param {string} queue @returns {Promise<Document>} */
  async stats(queue) {
    return decode((await this.#ask("STATS", JSON.stringify({ queue }), true))[0]);
  }

  /** @param {string} verb @param {Data} frame @param {boolean} repeatable */
  #ask(verb, frame, repeatable) {
    return this.#requests.ask(verb, () => [frame], this.#timeoutMs, repeatable);
  }

  /** Stops the workers, flushes, and aborts the subscriptions that are still open. */
  async close() {
    const worker = handling.getStore();
    if (worker && this.#workers.has(worker)) {
      // The closing waits for this handler, so its call of work gets the outcome.
      if (!this.#closing) this.#closedBy = worker;
      this.#closing ??= this.#close();
      return;
    }
    if (this.#closing) return this.#closing.catch(() => {}); // The first caller gets the error.
    this.#closing = this.#close();
    return this.#closing;
  }

  async #close() {
    this.#stop.abort();
    const timer = setTimeout(() => this.#abandon.abort(), this.#timeoutMs);
    await Promise.allSettled(this.#workers); // Each call of work reports its own error.
    clearTimeout(timer);
    const outcomes = await Promise.allSettled([this.#pipeline.close(), ...this.#subscriptions.map((open) => open.abort())]);
    this.#dialer.close();
    const [first, ...others] = outcomes.flatMap((outcome) => (outcome.status === "rejected" ? [outcome.reason] : []));
    for (const error of others) this.#warn(`closing the client: ${error}`);
    if (first) throw first;
  }
}
