// The picture of one queue: publishers, Exchanges by host, and subscribers.

import { h } from "./dom.js";
import { byteRate, count, plural, shorten, visible } from "./format.js";
import { condition } from "./health.js";
import { layOut, MAX_ROWS, ROW, rowY } from "./layout.js";
import { isSlow, subscribersOf } from "./subscribers.js";
/** @import {Queue, Stats} from "./api.js" */
/** @import {History} from "./history.js" */
/** @import {Band, PlacedPublisher} from "./layout.js" */

const WIDTH = 900;
const CLIENT_WIDTH = 210;
const EXCHANGE_WIDTH = 210;
const EXCHANGE_X = (WIDTH - EXCHANGE_WIDTH) / 2;
const SUBSCRIBER_X = WIDTH - CLIENT_WIDTH;

/** @param {Queue} queue @param {Stats | undefined} stats @param {History} history */
export function picture(queue, stats, history) {
  const { hosts, bands, publishers, height } = layOut(queue, stats, history);
  const subscribers = subscriberRows(stats);
  const fullHeight = Math.max(height, (subscribers.length + 1) * ROW);
  const subscriberY = (/** @type {number} */ i) => rowY(fullHeight / 2 + 16, i, subscribers.length);
  const label = stats?.publishers === undefined || stats.subscribers === undefined
    ? `${plural(bands.length, "Exchange")}, with an unknown number of publishers and subscribers`
    : `${plural(stats.publishers, "publisher")} send through ${plural(bands.length, "Exchange")} to ${plural(stats.subscribers, "subscriber")}`;
  return h("div", { class: "scroll", tabindex: 0, role: "img", "aria-label": label },
    h("svg", { key: queue.id, class: "picture", viewBox: `-2 0 ${WIDTH + 4} ${fullHeight}` },
      h("text", { class: "column", x: CLIENT_WIDTH / 2, y: 12 }, heading("Publishers", stats?.publishers)),
      h("text", { class: "column", x: WIDTH / 2, y: 12 }, "Exchanges"),
      h("text", { class: "column", x: WIDTH - CLIENT_WIDTH / 2, y: 12 }, heading("Subscribers", stats?.subscribers)),
      h("g", {}, hosts.map((host) => h("g", { key: host.name, class: "host", css: at(EXCHANGE_X - 14, host.top) },
        h("rect", { width: EXCHANGE_WIDTH + 28, height: host.height, rx: 12 }),
        h("text", { x: 14, y: 19 }, shorten(host.name, 28))))),
      h("g", {}, bands.flatMap((band) => subscribers.map((_, i) =>
        h("g", { key: `${band.exchange.id} ${i}`, class: "out" },
          wire(EXCHANGE_X + EXCHANGE_WIDTH, band.y, SUBSCRIBER_X, subscriberY(i), band.stats?.per_second.messages_out))))),
      h("g", {}, publishers.map(publisherNode)),
      h("g", {}, bands.filter((band) => band.unlisted > 0).map(unlistedNode)),
      h("g", {}, bands.map(exchangeNode)),
      h("g", {}, subscribers.map((s, i) =>
        h("g", { key: s.name, class: s.note ? "slow" : "subscriber" }, pill(SUBSCRIBER_X, subscriberY(i), s.name, s.note))))));
}

/** @param {string} clients @param {number | undefined} n */
function heading(clients, n) {
  if (n === undefined) return `${clients}: ${count(n)}`;
  return n > 0 ? clients : `No ${clients.toLowerCase()}`;
}

/** @param {Stats | undefined} stats */
function subscriberRows(stats) {
  const rows = subscribersOf(stats).slice(0, MAX_ROWS)
    .map((s) => ({ name: s.id, note: isSlow(s) ? "slow" : "" }))
    .sort((a, b) => a.name.localeCompare(b.name));
  const unlisted = (stats?.subscribers ?? 0) - rows.length;
  if (unlisted > 0) rows.push({ name: rows.length ? `${unlisted} more` : plural(unlisted, "subscriber"), note: "" });
  return rows;
}

/** @param {PlacedPublisher} p */
const publisherNode = (p) => h("g", { key: p.id, class: p.move ? "publisher moved" : "publisher in" },
  wire(CLIENT_WIDTH, p.y, EXCHANGE_X, p.exchangeY, p.rate),
  pill(0, p.y, p.name, p.move ? `moved ${p.move.from} → ${p.exchange}` : `${count(p.rate)}/s`));

/** @param {Band} band */
const unlistedNode = (band) => h("g", { key: band.exchange.id, class: "in" },
  wire(CLIENT_WIDTH, band.unlistedY, EXCHANGE_X, band.y),
  pill(0, band.unlistedY, `${band.unlisted} more`, ""));

/** @param {Band} band */
function exchangeNode({ exchange, stats, y }) {
  const load = `${count(stats?.per_second.messages_in)} msg/s · ${byteRate(stats?.per_second.bytes_in)}`;
  const shown = condition(exchange);
  return h("g", { key: exchange.id, class: `exchange ${shown}`, css: at(EXCHANGE_X, y) },
    h("rect", { y: -27, width: EXCHANGE_WIDTH, height: 54, rx: 9 }),
    h("text", { class: "name", x: 14, y: -4 }, `Exchange ${exchange.id}`),
    shown !== "running" && h("text", { key: "condition", class: "condition", x: EXCHANGE_WIDTH - 10, y: -4 }, shown),
    h("text", { class: "load", x: 14, y: 15 }, load));
}

/** @param {number} x @param {number} y @param {string} name @param {string} note */
const pill = (x, y, name, note) => h("g", { class: "pill", css: at(x, y) },
  h("title", {}, visible(name)),
  h("rect", { y: -13, width: CLIENT_WIDTH, height: 26, rx: 13 }),
  h("text", { x: 12, y: 4 }, shorten(visible(name), 24 - note.length)),
  h("text", { class: "note", x: CLIENT_WIDTH - 12, y: 4 }, note));

/** @param {number} x1 @param {number} y1 @param {number} x2 @param {number} y2 */
function wire(x1, y1, x2, y2, rate = 0) {
  const bend = (x1 + x2) / 2;
  return h("path", { class: rate > 0 ? "wire flowing" : "wire", d: `M${x1},${y1} C${bend},${y1} ${bend},${y2} ${x2},${y2}` });
}

/** Returns a position as a style, so that a change of it is animated. @param {number} x @param {number} y */
const at = (x, y) => ({ transform: `translate(${x}px, ${y}px)` });
