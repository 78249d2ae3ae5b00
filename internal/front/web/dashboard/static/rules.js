// A queue's scaling rules, in words and as a form.

import { call, hasStatus, queuePath } from "./api.js";
import { ask } from "./dialog.js";
import { bytes, duration, plural } from "./format.js";
import { field } from "./widgets.js";
/** @import {Queue, RuleDefaults, Rules} from "./api.js" */

// One KiB a second, in the API's bytes a minute.
const KIB_PER_SECOND = 1024 * 60;

/** @param {Rules | undefined} rules @param {RuleDefaults} defaults */
export function describeRules(rules, defaults) {
  if (!rules) return "No scaling rules: the number of Exchanges changes only by hand.";
  const limits = [
    rules.queue?.producers && `${plural(rules.queue.producers, "publisher")} per Exchange`,
    rules.queue?.bytes_per_minute && `${bytes(rules.queue.bytes_per_minute / 60)}/s per Exchange`,
    rules.exchange?.bytes_per_minute && `${bytes(rules.exchange.bytes_per_minute / 60)}/s at any one Exchange`,
    rules.host?.cpu_percent && `${rules.host.cpu_percent}% CPU`,
    rules.host?.ram_percent && `${rules.host.ram_percent}% memory`,
  ].filter(Boolean);
  const growth = limits.length ? `Grows above ${limits.join(" or ")}.` : "No limit on load.";
  const most = rules.max ? rules.max : `${Math.max(defaults.max, rules.min ?? 0)} (the default)`;
  const cooldown = rules.cooldown_ms ? `The cooldown is ${duration(rules.cooldown_ms)}.` : `The cooldown is the default: ${defaultCooldown(defaults)}.`;
  return `${growth} At least ${plural(rules.min || 1, "Exchange")}, at most ${most}. ${cooldown}`;
}

/** @param {RuleDefaults} defaults */
const defaultCooldown = (defaults) =>
  `${duration(defaults.after_scale_out_ms)} after growing, and ${duration(defaults.before_scale_in_ms)} before shrinking`;

/** Returns the path of a change that holds only while the queue and its rules are still these. @param {Queue} queue @param {Rules | undefined} rules */
const pathIf = (queue, rules) => `${queuePath(queue)}/rules?${new URLSearchParams({ id: queue.id, was: JSON.stringify(rules ?? null) })}`;

/** @param {string} label @param {string} name @param {number | undefined} value */
const number = (label, name, value, unit = 1, placeholder = "no limit") =>
  field(label, { name, placeholder, type: "number", min: 0, step: unit === 1 ? 1 : "any", value: value ? value / unit : "" });

/** @param {Queue} queue @param {RuleDefaults} defaults */
export function editRules(queue, defaults) {
  const rules = queue.rules ?? {};
  let seen = queue.rules;
  ask({
    title: `Scaling rules of ${queue.name}`,
    text: `The queue grows when it passes any limit. The default cooldown is ${defaultCooldown(defaults)}.`,
    verb: "Save",
    fields: [
      ...(queue.keyed ? [] : [number("Publishers per Exchange", "producers", rules.queue?.producers)]),
      number("Mean KiB/s per Exchange", "mean", rules.queue?.bytes_per_minute, KIB_PER_SECOND),
      number("KiB/s at any one Exchange", "peak", rules.exchange?.bytes_per_minute, KIB_PER_SECOND),
      number("Cooldown, seconds", "cooldown", rules.cooldown_ms, 1000, "the default"),
      number("Host CPU, %", "cpu", rules.host?.cpu_percent),
      number("Host memory, %", "ram", rules.host?.ram_percent),
      number("Fewest Exchanges", "min", rules.min, 1, "1"),
      number("Most Exchanges", "max", rules.max, 1, String(defaults.max)),
    ],
    async act(form) {
      try {
        await call("PUT", pathIf(queue, seen), { ...readRules(form), name: seen?.name });
      } catch (error) {
        /** @type {Queue | undefined} */
        const now = hasStatus(error, 409) ? await call("GET", queuePath(queue)) : undefined;
        if (now?.id !== queue.id || JSON.stringify(now.rules) === JSON.stringify(seen)) throw error;
        seen = now.rules;
        throw new Error(`Nothing was saved, since the rules were changed meanwhile. ${describeRules(seen, defaults)} To replace that, save again.`);
      }
    },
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
  act: () => call("DELETE", pathIf(queue, queue.rules)),
});
