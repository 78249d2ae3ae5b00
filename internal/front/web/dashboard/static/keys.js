// A keyed queue's settings, and where its keys are.

import { h } from "./dom.js";
import { byteRate, count, DASH, duration, plural, visible } from "./format.js";
import { total } from "./known.js";
import { card, field, hint, row, selectField, table } from "./widgets.js";
/** @import {ExchangeStats, Keyed, KeyHome, KeyMap, KeyMove, KeyRange, Queue, Stats} from "./api.js" */

const POINTS = 2 ** 32;

/** @param {Queue} queue @param {Keyed} keyed @param {KeyMap} keys @param {Stats | undefined} stats */
export function keysCard(queue, keyed, { homes, move }, stats) {
  const loadOf = (/** @type {KeyHome} */ home) => stats?.exchanges?.find((e) => e.id === home.exchange);
  const busiest = Math.max(1, ...homes.map((home) => loadOf(home)?.per_second.messages_in ?? 0));
  const label = homes.map((home) => `Exchange ${home.exchange} has ${share(home)} of the keys`).join(", ");
  // A fixed order keeps each range's element in place, which its animation needs.
  const blocks = homes.toSorted((a, b) => a.exchange - b.exchange).map((home) => rangeBlock(home, loadOf(home), busiest));
  const rows = homes.map((home) => {
    const load = loadOf(home);
    return row(home.exchange, String(home.exchange), queue.exchanges?.find((e) => e.id === home.exchange)?.host ?? DASH, share(home),
      `${count(load?.per_second.messages_in)} msg/s · ${byteRate(load?.per_second.bytes_in)}`, hottestKey(home, load));
  });
  return card("keys", "Keys", [], hint(describeKeyed(keyed, stats)),
    h("div", { key: queue.id, class: "ranges", role: "img", "aria-label": label },
      blocks,
      move && h("div", { key: "move", class: "moving", css: span(move) })),
    h("p", { class: "move", role: "status" }, move ? describeMove(move) : ""),
    table(["Home", "Host", "Share of keys", "In", "Hottest key"], rows));
}

/** A block is as wide as its range, and is filled as high as its load. @param {KeyHome} home @param {ExchangeStats | undefined} load @param {number} busiest */
function rangeBlock(home, load, busiest) {
  const rate = load?.per_second.messages_in;
  return h("div", { key: home.exchange, class: "range", css: span(home), title: `Exchange ${home.exchange}: ${share(home)} of the keys` },
    h("span", { class: "fill", css: { height: `${(100 * (rate ?? 0)) / busiest}%` } }),
    h("strong", {}, `Exchange ${home.exchange}`),
    h("small", {}, `${count(rate)} msg/s`));
}

/** @param {KeyRange} range */
const span = ({ from, to }) => ({ left: `${(100 * from) / POINTS}%`, right: `${100 - (100 * to) / POINTS}%` });

/** @param {KeyRange} range */
function share({ from, to }) {
  const percent = (100 * (to - from)) / POINTS;
  if (percent > 99 && percent < 100) return ">99%";
  return percent < 1 ? "<1%" : `${Math.round(percent)}%`;
}

/** @param {KeyMove} move */
const describeMove = (move) => `${share(move)} of the keys are moving from Exchange ${move.source} to Exchange ${move.target}.`;

/** Leaves out a key that has left the range since the sample. @param {KeyRange} range @param {ExchangeStats | undefined} load */
function hottestKey({ from, to }, load) {
  const hottest = load?.keys?.hottest;
  if (!hottest || hottest.point < from || hottest.point >= to) return DASH;
  return h("div", {},
    hottest.key ? h("code", {}, visible(hottest.key)) : hint("Its name needs the right to subscribe."),
    h("small", {}, `${Math.round(100 * hottest.share)}% of this load`));
}

/** @param {Keyed} keyed @param {Stats | undefined} stats */
function describeKeyed({ key_parts, dedupe_window_ms, keep_last }, stats) {
  const parts = key_parts === 1 ? "part" : plural(key_parts, "part");
  return [
    key_parts ? `Keys with the same first ${parts} have one order.` : "Each key has one order.",
    `IDs are remembered for ${duration(dedupe_window_ms)} (now ${count(total(stats, "remembered_ids"))}; duplicates ${count(total(stats, "duplicates"))}).`,
    keep_last ? `Last values are kept (now ${count(total(stats, "last_values"))}).` : "Last values are not kept.",
  ].join(" ");
}

/** Returns the fields for a new keyed queue. */
export const keyedFields = () => [
  field("Order by so many parts of a key", { name: "parts", type: "number", min: 1, max: 32, placeholder: "the whole key" }),
  field("Remember IDs for, seconds", { name: "window", type: "number", min: 1, max: 7 * 86400, placeholder: "600" }),
  selectField("Each key's last value", "last", "", [["", "Goes with retention"], ["yes", "Is kept"]]),
];

/** @param {FormData} form @returns {Keyed} */
export const readKeyed = (form) => ({
  key_parts: Number(form.get("parts")),
  dedupe_window_ms: 1000 * Number(form.get("window")),
  keep_last: Boolean(form.get("last")),
});
