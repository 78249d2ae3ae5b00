// The subscribers whose positions a durable queue keeps under their names.

import { call, queuePath } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { amount, count, DASH, plural, visible } from "./format.js";
import { total } from "./known.js";
import { placeFields, readPlace } from "./place.js";
import { forAdmin } from "./rights.js";
import { badge, button, card, hint, row, table } from "./widgets.js";
/** @import {NamedStats, Queue, Stats} from "./api.js" */

/** @param {Queue} queue @param {string} name */
const subscriberPath = (queue, name) => `${queuePath(queue)}/subscribers/${encodeURIComponent(name)}`;

/** @param {Queue} queue @param {Stats | undefined} stats */
export function namedCard(queue, stats) {
  if (!queue.storage) return undefined;
  const rows = (queue.subscribers ?? []).map(({ name }) => {
    const figures = stats?.named_subscribers?.find((s) => s.name === name && !s.unknown);
    return row(name, visible(name), lagCell(figures), figures ? stateCell(figures) : DASH,
      h("span", { class: "badges" },
        forAdmin(queue, button("Rewind", () => rewind(queue, name, figures, stats), "small danger", `Rewind ${name}`)),
        forAdmin(queue, button("Remove", () => remove(queue, name, figures), "small danger", `Remove ${name}`))));
  });
  return card("named", "Named subscribers", [], rows.length
    ? table(["Name", "Lag, in messages", "State", "Actions"], rows)
    : hint(`None. The queue keeps the position of one that you start with: roqctl sub ${queue.name} --name NAME`));
}

/** @param {NamedStats | undefined} figures */
const lagCell = (figures) => count(figures?.lag) + (figures?.missed ? `, and ${count(figures.missed)} deleted unread` : "");

/** @param {NamedStats} figures */
const stateCell = ({ attached, standbys }) =>
  h("span", { class: "badges" }, badge(attached ? "attached" : "detached"), standbys ? h("small", {}, plural(standbys, "standby")) : undefined);

/** @param {Queue} queue @param {string} name @param {NamedStats | undefined} figures @param {Stats | undefined} stats */
function rewind(queue, name, figures, stats) {
  const [stored, unread] = [amount(total(stats, "stored_messages"), "stored message"), amount(figures?.lag, "unread message")];
  /** @type {Record<string, string>} */
  const effects = {
    time: `It gets all messages from that time on, read or not, and skips earlier ones. The queue has ${stored}, and it has ${unread}.`,
    start: `It begins again with the oldest of ${stored}.`,
    now: `It skips ${unread}, and gets only those that come later.`,
  };
  ask({
    title: `Rewind the subscriber ${name}?`,
    text: (form) => effects[String(form.get("place") ?? "time")],
    verb: "Rewind",
    danger: true,
    fields: (form) => placeFields("To", "time", form),
    act: (form) => call("POST", `${subscriberPath(queue, name)}/rewind`, { to: readPlace(form) }),
  });
}

/** @param {Queue} queue @param {string} name @param {NamedStats | undefined} figures */
const remove = (queue, name, figures) => ask({
  title: `Remove the subscriber ${name}?`,
  text: `The queue forgets its position, which has ${amount(figures?.lag, "unread message")} after it. The messages stay.`
    + (figures?.attached ? " The program that reads under this name is disconnected." : ""),
  verb: "Remove",
  danger: true,
  act: () => call("DELETE", subscriberPath(queue, name)),
});
