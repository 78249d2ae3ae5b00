// Messages, receipts and jobs, and their form on the wire.

import { Malformed } from "./errors.js";

/** @typedef {string | Uint8Array} Data */
/** @typedef {Record<string, any>} Document */
/** @typedef {{headers?: Record<string, string>, id?: string, delayMs?: number, at?: Date, ttlMs?: number}} PublishOptions */
/** @typedef {{queue: string, key: Data, payload: Data} & PublishOptions} Outgoing */
/** @typedef {{message: Outgoing, error: import("./errors.js").RoqError}} Failure */
/** @typedef {{wait(): Promise<Receipt>}} Delivery A message that send has taken. */

/**
 * A confirmed message's place. A delayed or transient message has no offset or time.
 * @typedef {{exchange: number, offset: number, time: Date | null, duplicate: boolean}} Receipt
 */

/**
 * @typedef {object} Message
 * @property {string} key
 * @property {Buffer} rawKey The key's bytes, which need not be UTF-8.
 * @property {Buffer} payload
 * @property {Record<string, string>} headers
 * @property {string | null} id
 * @property {number} exchange
 * @property {number} offset
 * @property {Date | null} time
 */

/**
 * A message for a handler. Once another worker may get the job, lost is true, and signal aborts.
 * @typedef {Message & {attempt: number, ordered: boolean, values: Map<string, Buffer>, readonly lost: boolean, signal: AbortSignal}} Job
 */

/** @param {number | undefined} microseconds */
const toDate = (microseconds) => (microseconds ? new Date(microseconds / 1000) : null);

/** @param {number[]} element @returns {Receipt} */
export function receipt([exchange, offset, time, duplicate]) {
  return { exchange, offset, time: toDate(time), duplicate: Boolean(duplicate) };
}

/** @param {Buffer} key @param {Buffer} payload @param {Document} parts @returns {Message} */
export function message(key, payload, { headers, id = null, exchange = 0, offset = 0, time_us }) {
  return { key: key.toString(), rawKey: key, payload, headers: headers ?? {}, id, exchange, offset, time: toDate(time_us) };
}

/** Returns a copy that the caller can no longer change. @param {Data} data @returns {Buffer} */
export function toBuffer(data) {
  if (typeof data === "string" || data instanceof Uint8Array) return Buffer.from(data);
  throw new TypeError(`a key or a payload must be a string or a Uint8Array, not ${typeof data}`);
}

/** Returns the frame queue/key. @param {string} queue @param {Data} key @returns {Buffer} */
export function topic(queue, key) {
  // The gateway would take what follows a slash for a part of the key.
  if (queue.includes("/")) throw new Malformed(`the queue name "${queue}" has a slash`);
  return Buffer.concat([Buffer.from(`${queue}/`), toBuffer(key)]);
}

/** @param {Buffer} frame @returns {any} */
export const decode = (frame) => JSON.parse(frame.toString());

/** Refuses the options that are left over, since a misspelt one would be ignored. @param {object} rest */
export function refuseUnknown(rest) {
  for (const name of Object.keys(rest)) throw new Malformed(`there is no option ${name}`);
}

/** Rounds up, and refuses NaN, which JSON would turn into no value. @param {number | undefined} number */
export function whole(number) {
  if (number === undefined) return undefined;
  if (!Number.isFinite(number)) throw new Malformed(`${number} is not a finite number`);
  return Math.ceil(number);
}

/** Converts a Map or a Headers, which JSON would write as empty. @param {any} headers */
export const plainHeaders = (headers) => (headers?.[Symbol.iterator] ? Object.fromEntries(headers) : headers);

/** @param {string | string[] | undefined} texts */
export const several = (texts) => (typeof texts === "string" ? [texts] : texts);

/** @param {string | Date | undefined} start */
export const startText = (start) => (start instanceof Date ? start.toISOString() : start);

/** Returns the frames of a SEND after its verb. @param {Outgoing} outgoing @returns {Buffer[]} */
export function sendFrames({ queue, key, payload, headers, id, delayMs, at, ttlMs, ...rest }) {
  refuseUnknown(rest);
  // The gateway would take either for none at all.
  if (id === "") throw new Malformed("the ID is empty: for a message without one, give no ID");
  if (ttlMs !== undefined && ttlMs <= 0) throw new Malformed("the TTL must be above 0: for a message that does not expire, give no TTL");
  const options = JSON.stringify({
    headers: plainHeaders(headers), id, delay_ms: whole(delayMs), at_us: whole(at && Number(at) * 1000), ttl_ms: whole(ttlMs),
  });
  const frames = [topic(queue, key), toBuffer(payload)];
  return options === "{}" ? frames : [...frames, Buffer.from(options)];
}
