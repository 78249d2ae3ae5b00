// The part of a worker that runs handlers. Its link is on another thread, in work-thread.js, so that
// jobs are extended even while a handler blocks the event loop.

import { inspect } from "node:util";
import { Worker } from "node:worker_threads";
import { Closed, Reject, Retry } from "./errors.js";
import { fromGateway } from "./failures.js";
import { message } from "./messages.js";

/** @import { Document, Job } from "./messages.js" */

/** @typedef {{target: import("./dialer.js").Target, request: Document, maxJobs?: number, timeoutMs: number}} Plan */
/** @typedef {{verb: "ACK" | "NACK" | "REJECT" | "RELEASE", frames: (string | Uint8Array)[]}} Answer */
/** @typedef {{kind: "stop"} | {kind: "abandon"} | {kind: "answer", serial: number, answer: Answer}} Command */
/**
 * @typedef {{kind: "job", serial: number, key: Uint8Array, payload: Uint8Array, parts: Document, ordered: boolean, lost: Int32Array}
 *   | {kind: "values", pairs: Uint8Array[]} | {kind: "lost", serial: number} | {kind: "warning", text: string}
 *   | {kind: "failed", failure: import("./failures.js").Failure}} Report
 */

const MAX_ERROR = 4096;
const EXIT_TIMEOUT_MS = 2000;

/** @type {Map<Worker, Int32Array>} Each thread sets its number to 1 as it ends. */
const threads = new Map();

// zeromq aborts the process if a thread is ended while it has a socket open.
process.on("exit", () => {
  for (const thread of threads.keys()) thread.postMessage({ kind: "abandon" });
  for (const ended of threads.values()) Atomics.wait(ended, 0, 0, EXIT_TIMEOUT_MS);
});

/** @param {Uint8Array} bytes */
const asBuffer = (bytes) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

/** @param {unknown} error */
function describe(error) {
  if (error instanceof Reject || error instanceof Retry) return error.message;
  return error instanceof Error || typeof error === "string" ? String(error) : inspect(error);
}

/**
 * @param {(job: Job) => unknown} handler @param {Job} job @param {boolean} wantsResult @param {(text: string) => void} warn
 * @returns {Promise<Answer>}
 */
async function run(handler, job, wantsResult, warn) {
  let result;
  try {
    result = await handler(job);
  } catch (error) {
    const text = describe(error).slice(0, MAX_ERROR);
    if (error instanceof Reject) return { verb: "REJECT", frames: [text] };
    if (error instanceof Retry) return { verb: "NACK", frames: [text, String(Math.max(Math.ceil(error.delayMs) || 0, 1))] };
    warn(`the job ${JSON.stringify(job.key)} has failed: ${error instanceof Error ? error.stack : text}`);
    return { verb: "NACK", frames: [text] };
  }
  if (!wantsResult) return { verb: "ACK", frames: [] };
  if (typeof result === "string" || result instanceof Uint8Array) return { verb: "ACK", frames: [result] };
  try {
    return { verb: "ACK", frames: [result === null ? "" : (JSON.stringify(result) ?? "")] };
  } catch (error) {
    return { verb: "REJECT", frames: [`the result cannot be sent: ${error}`.slice(0, MAX_ERROR)] }; // The job must not run again for this.
  }
}

/**
 * Works until stop aborts, and the running handlers have finished. Once abandon aborts, it waits for them no longer.
 * @param {Plan} plan @param {(job: Job) => unknown} handler @param {AbortSignal} stop @param {AbortSignal} abandon
 * @param {(text: string) => void} warn
 * @returns {Promise<void>}
 */
export function work(plan, handler, stop, abandon, warn) {
  const ended = new Int32Array(new SharedArrayBuffer(4));
  // The program's own flags, such as --input-type, are not for this file.
  const thread = new Worker(new URL("./work-thread.js", import.meta.url), { workerData: { plan, ended }, execArgv: [] });
  threads.set(thread, ended);
  /** @param {Command} command */
  const tell = (command) => thread.postMessage(command);
  const tellStop = () => tell({ kind: "stop" });
  const tellAbandon = () => tell({ kind: "abandon" });
  stop.addEventListener("abort", tellStop);
  abandon.addEventListener("abort", tellAbandon);

  /** @type {Map<number, AbortController>} */
  const running = new Map();
  /** @type {Map<string, Buffer>} */
  let values = new Map();
  /** @type {unknown} */
  let failure;

  /** @param {Extract<Report, {kind: "job"}>} report */
  async function start({ serial, key, payload, parts, ordered, lost }) {
    const controller = new AbortController();
    /** @type {Job} */
    const job = {
      ...message(asBuffer(key), asBuffer(payload), parts), attempt: parts.attempt, ordered, values, signal: controller.signal,
      get lost() { return Atomics.load(lost, 0) === 1; },
    };
    running.set(serial, controller);
    /** @type {Answer} */
    const answer = stop.aborted || job.lost ? { verb: "RELEASE", frames: [] } : await run(handler, job, parts.wants_result, warn);
    running.delete(serial);
    tell({ kind: "answer", serial, answer });
  }

  thread.on("message", (/** @type {Report} */ report) => {
    if (report.kind === "job") start(report);
    else if (report.kind === "lost") running.get(report.serial)?.abort(new Closed("the job is lost"));
    else if (report.kind === "warning") warn(report.text);
    else if (report.kind === "failed") failure = fromGateway(report.failure);
    else values = new Map(report.pairs.flatMap((name, i, all) => (i % 2 ? [] : [[asBuffer(name).toString(), asBuffer(all[i + 1])]])));
  });
  thread.on("error", (error) => (failure = error));
  return new Promise((resolve, reject) => thread.on("exit", () => {
    threads.delete(thread);
    stop.removeEventListener("abort", tellStop);
    abandon.removeEventListener("abort", tellAbandon);
    if (failure) reject(failure);
    else resolve();
  }));
}
