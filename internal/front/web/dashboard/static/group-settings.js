// A group's settings, in words and as a form.

import { call, groupPath } from "./api.js";
import { ask } from "./dialog.js";
import { duration, plural, visible } from "./format.js";
import { placeFields, readPlace } from "./place.js";
import { field, selectField } from "./widgets.js";
/** @import {Group, GroupSettings, Queue} from "./api.js" */

// These hold for a group that has none stored. Only a group from before level 2 lacks a back-off.
const UNSTORED = { min_backoff_ms: 250, max_backoff_ms: 60_000, results: "", dead_to: "", all_results: false };

/** @param {Group} group */
export function describeGroup(group) {
  const g = { ...UNSTORED, ...group };
  const calls = g.call_attempts ? ` (${g.call_attempts} while its caller waits)` : "";
  const anyOf = (/** @type {string[]} */ texts) => texts.map((text) => `“${visible(text)}”`).join(" or ");
  const keys = [g.prefixes?.length && `start with ${anyOf(g.prefixes)}`, g.patterns?.length && `match ${anyOf(g.patterns)}`].filter(Boolean);
  return [
    keys.length && `Takes the keys that ${keys.join(", or ")}.`,
    g.ordered && `Each key's jobs run one at a time, in order, and a dead job ${g.hold_on_dead ? "holds up its key" : "lets its key go on"}.`,
    `A job gets ${plural(g.max_attempts, "attempt")}${calls}, with a back-off from ${duration(g.min_backoff_ms)} to ${duration(g.max_backoff_ms)}.`,
    `The ack timeout is ${duration(g.ack_timeout_ms)}.`,
    g.results && `Results go to ${g.results}${g.all_results ? ", empty ones and dead jobs too" : ""}.`,
    g.dead_to && `Dead jobs move to ${g.dead_to}.`,
  ].filter(Boolean).join(" ");
}

/** @param {Queue} queue @param {Queue[]} queues */
export const createGroup = (queue, queues) => ask({
  title: `Create a group of ${queue.name}`,
  text: "Its jobs are kept until its workers come. An empty field means the default.",
  verb: "Create",
  fields: (form) => [
    field("Name", { name: "name", required: true, maxlength: 128 }),
    field("Key prefix", { name: "prefix", placeholder: "any key" }),
    field("Or key pattern", { name: "match", placeholder: "such as eu.*.paid" }),
    ...(queue.keyed ? [orderField()] : []),
    ...settingFields({}, queue, queues),
    ...placeFields("From", "start", form),
  ],
  async act(form) {
    const name = String(form.get("name")).trim();
    if (queue.groups?.some((g) => g.name === name)) throw new Error(`The group ${name} exists. Choose another name.`);
    const prefixes = form.get("prefix") ? [form.get("prefix")] : [];
    const patterns = form.get("match") ? [form.get("match")] : [];
    const order = form.get("order") ? { ordered: true, hold_on_dead: form.get("order") === "hold" } : {};
    await call("PUT", groupPath(queue, { name }), { prefixes, patterns, from: readPlace(form), ...order, ...readSettings(form) });
  },
});

const orderField = () => selectField("A key's jobs run", "order", "",
  [["", "In any order"], ["ordered", "In order"], ["hold", "In order, held by a dead one"]]);

/** @param {Queue} queue @param {Group} group @param {Queue[]} queues */
export function editGroup(queue, group, queues) {
  const before = { ...UNSTORED, ...group };
  ask({
    title: `Settings of ${group.name}`,
    text: "Running workers follow a change.",
    verb: "Save",
    fields: settingFields(before, queue, queues),
    async act(form) {
      // Sending only what was edited keeps what someone else has changed meanwhile.
      const edited = Object.entries(readSettings(form)).filter(([name, value]) => value !== Reflect.get(before, name));
      if (edited.length) await call("PATCH", groupPath(queue, group), Object.fromEntries(edited));
    },
  });
}

/** @param {GroupSettings} settings @param {Queue} queue @param {Queue[]} queues */
function settingFields(settings, queue, queues) {
  /** @type {(label: string, name: string, value: number | undefined, unit: number) => import("./dom.js").View} */
  const number = (label, name, value, unit) =>
    field(label, { name, type: "number", min: 1 / unit, step: 1 / unit, value: value && value / unit, required: value !== undefined });
  /** @type {(label: string, name: string, value: string | undefined, none: string) => import("./dom.js").View} */
  const target = (label, name, value = "", none) => {
    const names = new Set([...queues.filter((q) => q.storage && q.id !== queue.id).map((q) => q.name), value]);
    return selectField(label, name, value, [["", none], ...[...names].filter(Boolean).map((q) => [q, q])]);
  };
  return [
    number("Attempts", "attempts", settings.max_attempts, 1),
    number("Ack timeout, seconds", "ack", settings.ack_timeout_ms, 1000),
    number("First back-off, seconds", "first", settings.min_backoff_ms, 1000),
    number("Longest back-off, seconds", "longest", settings.max_backoff_ms, 1000),
    target("Store results in", "results", settings.results, "No queue"),
    selectField("Which results", "all", settings.all_results ? "yes" : "", [["", "Those not empty"], ["yes", "All, and dead jobs"]]),
    target("Move dead jobs to", "dead", settings.dead_to, "No queue"),
  ];
}

/** @param {FormData} form @returns {GroupSettings} */
function readSettings(form) {
  const number = (/** @type {string} */ name, unit = 1) => (form.get(name) ? Math.round(Number(form.get(name)) * unit) : undefined);
  return {
    max_attempts: number("attempts"),
    ack_timeout_ms: number("ack", 1000),
    min_backoff_ms: number("first", 1000),
    max_backoff_ms: number("longest", 1000),
    results: String(form.get("results")),
    all_results: Boolean(form.get("all")),
    dead_to: String(form.get("dead")),
  };
}
