// A queue's scaling rules, in words and as a form.

import { call, queuePath } from "./api.js";
import { ask } from "./dialog.js";
import { bytes, plural } from "./format.js";
import { field } from "./widgets.js";
/** @import {Queue, Rules} from "./api.js" */

// One KiB a second, in the API's bytes a minute.
const KIB_PER_SECOND = 1024 * 60;

/** @param {Rules | undefined} rules */
export function describeRules(rules) {
  if (!rules) return "No scaling rules: the number of Exchanges changes only by hand.";
  const limits = [
    rules.queue?.producers && `${plural(rules.queue.producers, "publisher")} per Exchange`,
    rules.queue?.bytes_per_minute && `${bytes(rules.queue.bytes_per_minute / 60)}/s per Exchange`,
    rules.exchange?.bytes_per_minute && `${bytes(rules.exchange.bytes_per_minute / 60)}/s at any one Exchange`,
    rules.host?.cpu_percent && `${rules.host.cpu_percent}% CPU`,
    rules.host?.ram_percent && `${rules.host.ram_percent}% memory`,
  ].filter(Boolean);
  const growth = limits.length ? `Grows above ${limits.join(" or ")}.` : "No limit on load.";
  return `${growth} At least ${plural(rules.min || 1, "Exchange")}${rules.max ? `, at most ${rules.max}` : ""}.`;
}

/** @param {string} label @param {string} name @param {number | undefined} value */
const number = (label, name, value, unit = 1) =>
  field(label, { name, type: "number", min: 0, step: unit === 1 ? 1 : "any", value: value ? value / unit : "" });

/** @param {Queue} queue */
export function editRules(queue) {
  const rules = queue.rules ?? {};
  ask({
    title: `Scaling rules of ${queue.name}`,
    text: "The queue grows when it passes any limit. An empty field means no limit, or the default.",
    verb: "Save",
    fields: [
      number("Publishers per Exchange", "producers", rules.queue?.producers),
      number("Mean KiB/s per Exchange", "mean", rules.queue?.bytes_per_minute, KIB_PER_SECOND),
      number("KiB/s at any one Exchange", "peak", rules.exchange?.bytes_per_minute, KIB_PER_SECOND),
      number("Cooldown, seconds", "cooldown", rules.cooldown_ms, 1000),
      number("Host CPU, %", "cpu", rules.host?.cpu_percent),
      number("Host memory, %", "ram", rules.host?.ram_percent),
      number("Fewest Exchanges", "min", rules.min),
      number("Most Exchanges", "max", rules.max),
    ],
    act: (form) => call("PUT", `${queuePath(queue)}/rules`, readRules(form)),
  });
}

/** @param {FormData} form @returns {Rules} */
function readRules(form) {
  const read = (/** @type {string} */ name, unit = 1) => Math.round(Number(form.get(name)) * unit);
  /** @type {<T extends object>(rule: T) => T | undefined} */
  const ifSet = (rule) => (Object.values(rule).some(Boolean) ? rule : undefined);
  return {
    host: ifSet({ cpu_percent: read("cpu"), ram_percent: read("ram") }),
    exchange: ifSet({ bytes_per_minute: read("peak", KIB_PER_SECOND) }),
    queue: ifSet({ producers: read("producers"), bytes_per_minute: read("mean", KIB_PER_SECOND) }),
    min: read("min"),
    max: read("max"),
    cooldown_ms: read("cooldown", 1000),
  };
}

/** @param {Queue} queue */
export const clearRules = (queue) => ask({
  title: `Clear the rules of ${queue.name}?`,
  text: "It keeps the Exchanges that it has, and stops scaling by itself.",
  verb: "Clear",
  danger: true,
  act: () => call("DELETE", `${queuePath(queue)}/rules`),
});
