// The part of a worker that holds its link, on a thread of its own: it takes jobs, extends them, and answers them.

import { parentPort, workerData } from "node:worker_threads";
import { Dialer } from "./dialer.js";
import { AcksLost, Closed } from "./errors.js";
import { expected, fromGateway, isPassing, retry } from "./failures.js";
import { Keeper } from "./keeper.js";
import { decode } from "./messages.js";
import { Signal } from "./signal.js";

/** @import { Lease } from "./keeper.js" */
/** @import { Link } from "./link.js" */
/** @import { Answer, Command, Plan, Report } from "./work.js" */

const TAG = "w";
/** @type {Answer} */
const RELEASE = { verb: "RELEASE", frames: [] };

class Worker {
  #plan;
  #dialer;
  #report;
  #changed = new Signal();
  /** @type {Link | null} */
  #link = null;
  /** @type {Map<number, Lease>} */
  #running = new Map();
  /** @type {Lease[]} Jobs wait here while those of a lost link still fill the slots. */
  #waiting = [];
  /** @type {Lease[]} A gateway that stops may not have read the last answers, one for each slot. */
  #lastAnswered = [];
  #keeper;
  #serial = 0;
  #jobsLeft;
  #deadline;
  #ackTimeoutMs = Infinity;
  #ordered = false;
  #answered = false;
  #stopping = false;
  #stopped = false;
  #abandoned = false;

  /** @param {Plan} plan @param {(report: Report) => void} report */
  constructor(plan, report) {
    this.#plan = plan;
    this.#report = report;
    this.#dialer = new Dialer(plan.target);
    this.#keeper = new Keeper(this.#dialer, `${plan.request.queue}/${plan.request.group}`, plan.timeoutMs, (lease, why) => {
      report({ kind: "warning", text: `the job ${JSON.stringify(Buffer.from(lease.job.key).toString())} is lost: ${why}` });
      this.#lose(lease);
    });
    this.#jobsLeft = plan.maxJobs;
    this.#deadline = performance.now() + plan.timeoutMs;
  }

  /** @param {Command} command */
  obey(command) {
    if (command.kind === "answer") {
      this.#finish(command.serial, command.answer);
    } else if (command.kind === "stop") {
      this.#stopping = true;
      this.#link?.send(["STOP"]);
    } else {
      this.#abandoned = true;
      this.#dialer.close();
    }
    this.#startJobs();
    this.#changed.notify();
    this.#keeper.answered.notify();
  }

  /** Returns once the worker has stopped, and no handler runs. */
  async run() {
    try {
      while (!this.#stopped && !this.#isEnding()) {
        if (this.#isFull() && !this.#abandoned) await this.#changed.wait(); // A new job would wait behind those of a lost link.
        else await this.#work().catch((error) => retry(error, this.#deadline));
      }
      const cutOff = !this.#stopped && [...this.#running.values()].some((lease) => lease.job.lost[0]);
      if (!(await this.#keeper.finish()) || cutOff) throw new AcksLost("the link was lost before the last jobs were acked, so they may run again", true);
    } finally {
      await this.#keeper.finish();
      while (this.#running.size > 0 && !this.#abandoned) await this.#changed.wait();
    }
  }

  #isEnding() {
    return this.#stopping || this.#jobsLeft === 0;
  }

  #isFull() {
    return this.#running.size >= this.#plan.request.concurrency;
  }

  async #work() {
    const link = await this.#dialer.dial();
    link.onMessage = (verb, frames) => this.#receive(link, verb, frames);
    link.onClose = () => {
      this.#waiting = [];
      for (const lease of this.#leases()) this.#lose(lease);
      this.#changed.notify();
    };
    this.#link = link;
    this.#answered = false;
    try {
      if (this.#stopping) return;
      await link.request("WORK", [JSON.stringify({ ...this.#plan.request, max_jobs: this.#jobsLeft })], this.#plan.timeoutMs, TAG);
      this.#deadline = Infinity; // A worker that has begun outlasts any outage.
      await this.#serve(link);
    } catch (caught) {
      const error = expected(caught);
      this.#dialer.drop(link, error);
      if (isPassing(error) && error.inDoubt && this.#isEnding() && this.#answered) {
        throw new AcksLost(`the last answers may be lost: ${error.message}`, true);
      }
      throw error;
    } finally {
      link.close(new Closed("the worker has stopped"));
    }
  }

  /** @param {Link} link */
  async #serve(link) {
    let extended = performance.now();
    while (!this.#stopped) {
      if (link.error) {
        this.#report({ kind: "warning", text: `the worker of ${this.#plan.request.queue} was cut off: ${link.error.message}` });
        throw link.error;
      }
      if (performance.now() - extended >= this.#ackTimeoutMs / 4) {
        extended = performance.now();
        this.#extend(link);
      }
      await this.#changed.wait(Math.min(100, this.#ackTimeoutMs / 8));
    }
  }

  /** Returns the jobs that the present link holds. */
  #leases() {
    return [...this.#running.values(), ...this.#waiting].filter((lease) => !lease.job.lost[0] && !lease.detached);
  }

  /** @param {Link} link */
  #extend(link) {
    const leases = this.#leases();
    for (const lease of leases) {
      if (performance.now() - link.heard > this.#ackTimeoutMs) this.#lose(lease); // The gateway cannot tell us.
      else link.send(["EXTEND", lease.id]);
    }
    if (leases.length > 0) link.send(["PING"]);
  }

  /** @param {Lease} lease */
  #lose({ job }) {
    Atomics.store(job.lost, 0, 1);
    this.#report({ kind: "lost", serial: job.serial });
  }

  /** @param {Link} link @param {string} verb @param {Buffer[]} frames */
  #receive(link, verb, [tag, ...frames]) {
    if (verb === "JOB") {
      const [key, payload] = frames;
      const parts = decode(frames[2]);
      const lost = new Int32Array(new SharedArrayBuffer(4)); // A handler that blocks can still read this.
      this.#ackTimeoutMs = Math.min(this.#ackTimeoutMs, parts.ack_timeout_ms);
      this.#waiting.push({ id: String(parts.job), link, job: { kind: "job", serial: this.#serial++, key, payload, parts, ordered: this.#ordered, lost } });
      this.#startJobs();
    } else if (verb === "GROUP") {
      const { ordered = false, ack_timeout_ms = Infinity } = decode(frames[0]);
      this.#ordered = ordered;
      this.#ackTimeoutMs = ack_timeout_ms;
    } else if (verb === "VALUES") {
      this.#report({ kind: "values", pairs: frames });
    } else if (verb === "DETACHED") {
      const jobs = decode(frames[0]);
      for (const lease of this.#waiting.splice(0)) this.#send(lease, RELEASE);
      for (const lease of [...this.#running.values(), ...this.#lastAnswered]) {
        if (lease.id in jobs) this.#keeper.add(lease, jobs[lease.id].token, jobs[lease.id].timeout_ms);
      }
    } else if (verb === "STOPPED") {
      this.#stopped = true;
      this.#changed.notify();
    } else if (verb === "FAILED" && tag.toString() === TAG) {
      link.close(fromGateway(decode(frames[0])));
    } else if (verb === "FAILED") {
      for (const lease of this.#leases()) if (lease.id === tag.toString()) this.#lose(lease);
    }
  }

  #startJobs() {
    while (this.#waiting.length > 0 && (this.#stopping || !this.#isFull())) {
      const [lease] = this.#waiting.splice(0, 1);
      if (this.#stopping) {
        this.#send(lease, RELEASE);
        continue;
      }
      this.#running.set(lease.job.serial, lease);
      if (this.#jobsLeft) this.#jobsLeft--;
      this.#report(lease.job);
    }
  }

  /** @param {number} serial @param {Answer} answer */
  #finish(serial, { verb, frames }) {
    const lease = /** @type {Lease} */ (this.#running.get(serial));
    this.#running.delete(serial);
    this.#answered = true;
    if (verb === "RELEASE" && this.#jobsLeft !== undefined) this.#jobsLeft++;
    const error = lease.link.sizeError(verb === "ACK" ? Buffer.byteLength(frames[0] ?? "") : 0);
    this.#send(lease, error ? { verb: "REJECT", frames: [`the result is too large: ${error.message}`] } : { verb, frames });
  }

  /** @param {Lease} lease @param {Answer} answer */
  #send(lease, answer) {
    lease.answer = answer;
    lease.link.send([answer.verb, lease.id, ...answer.frames]);
    if (lease.link.error) return;
    this.#lastAnswered.push(lease);
    if (this.#lastAnswered.length > this.#plan.request.concurrency) this.#lastAnswered.shift();
  }
}

const port = /** @type {import("node:worker_threads").MessagePort} */ (parentPort);
process.on("exit", () => {
  Atomics.store(workerData.ended, 0, 1);
  Atomics.notify(workerData.ended, 0);
});
const worker = new Worker(workerData.plan, (report) => port.postMessage(report));
port.on("message", (command) => worker.obey(command));
try {
  await worker.run();
} catch (caught) {
  const { code, message, inDoubt } = expected(caught);
  port.postMessage({ kind: "failed", failure: { code, error: message, in_doubt: inDoubt } });
}
port.close();
