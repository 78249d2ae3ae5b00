// Calls the Node.js library for the scenarios, which use Python's names and seconds.
// Each line of stdin is a call, and gets a line with its outcome. Calls may overlap.
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setImmediate, setTimeout } from "node:timers/promises";
import * as roq from "roq";

const objects = [roq];
const stops = new Map();
const durations = ["timeout", "link_timeout", "delay", "ttl", "ack_timeout", "min_backoff", "max_backoff"];
const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());

function plain(name, converted) {
  const value = this[name];
  if ([roq.Client, roq.Publisher, roq.Subscription].some((kind) => value instanceof kind) || value?.wait) return objects.push(value) - 1;
  if (!(value instanceof Error)) return Buffer.isBuffer(value) ? value.toString() : converted;
  const failures = value.failures?.map(({ message, error }) => [message.payload, error.code, error.inDoubt]);
  return { class: value.name, text: value.message, doubt: value.inDoubt, dropped: value.dropped, failures };
}

const emit = (fields) => console.log(JSON.stringify(fields, plain));

// Does what the payload says.
async function handle(client, job) {
  emit({ event: `started ${job.key}` });
  const order = job.payload.toString();
  if (order === "reject") throw new roq.Reject("no good");
  if (order === "fail" && job.attempt === 1) throw new Error("not yet");
  if (order === "retry" && job.attempt === 1) throw new roq.Retry("later", 10);
  if (order === "block") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3500);
  if (order === "close") await setImmediate().then(() => client.close()); // The handler has waited once by then.
  if (order === "object") return { n: 1 };
  if (order === "no JSON") return { n: 1n };
  if (order === "hold" && job.attempt === 1) {
    await once(job.signal, "abort");
    if (job.lost) emit({ event: `lost ${job.key}` });
  }
  if (order.startsWith("await ")) {
    while (!existsSync(order.slice("await ".length))) if (await setTimeout(20).then(() => job.lost)) return "lost";
    emit({ event: `finished ${job.key}` });
  }
  return `${job.key} ${job.attempt} ${job.headers.h ?? ""} ${job.values.get("v") ?? ""}`;
}

async function perform(target, method, args, options) {
  if (options.headers) options.headers = new Map(Object.entries(options.headers)); // The README's example has a plain object.
  if (options.onGap) options.onGap = (gap) => emit({ event: `gap ${gap.dropped ?? "None"}` });
  switch (method) {
    case "work":
      stops.set(args[0], new AbortController());
      return target.work(...args, (job) => handle(target, job), { ...options, signal: stops.get(args[0]).signal });
    case "stop":
      return stops.get(args[0]).abort();
    case "sendNumbers":
      for (let n = 0; n < args[0]; n++) await target.send("k", String(n));
      return null;
    case "readAll": {
      const payloads = [];
      for await (const m of target) payloads.push(m.payload);
      return payloads;
    }
  }
  return typeof target[method] === "function" ? target[method](...args, options) : target[method];
}

for await (const line of createInterface({ input: process.stdin })) {
  const { n, on, method, args, options } = JSON.parse(line);
  const named = Object.entries(options ?? {}).map(([name, value]) =>
    durations.includes(name) ? [`${camel(name)}Ms`, value * 1000] : [camel(name), value]);
  perform(objects[on], camel(method), args ?? [], Object.fromEntries(named))
    .then((value) => emit({ n, value: value ?? null }), (error) => emit({ n, error }));
}
