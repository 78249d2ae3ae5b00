// Where things go in the picture of a queue. Each Exchange has a band, with its publishers beside
// it, so a publisher that moves travels to another band.

/** @import {Exchange, ExchangeStats, Queue, Stats} from "./api.js" */
/** @import {History, Placement} from "./history.js" */
/**
 * @typedef {{exchange: Exchange, stats?: ExchangeStats, y: number, unlisted: number, unlistedY: number}} Band
 * @typedef {Placement & {id: string, y: number, exchangeY: number}} PlacedPublisher
 */

export const ROW = 32;
export const MAX_ROWS = 6;
const MIN_BAND = 64;
const HOST_TITLE = 28;
const GAP = 10;

/** @param {Queue} queue @param {Stats | undefined} queueStats @param {History} history */
export function layOut(queue, queueStats, history) {
  const exchanges = queue.exchanges ?? [];
  /** @type {Band[]} */
  const bands = [];
  /** @type {PlacedPublisher[]} */
  const publishers = [];
  let y = 24;
  const hosts = [...new Set(exchanges.map((exchange) => exchange.host))].map((name) => {
    const top = y;
    y += HOST_TITLE;
    for (const exchange of exchanges.filter((e) => e.host === name)) {
      const stats = queueStats?.exchanges?.find((e) => e.id === exchange.id);
      const listed = publishersAt(exchange, history);
      const unlisted = Math.max(0, (stats?.publishers ?? 0) - listed.length);
      const rows = listed.length + Math.min(unlisted, 1);
      const height = Math.max(MIN_BAND, rows * ROW);
      const middle = y + height / 2;
      publishers.push(...listed.map((p, i) => ({ ...p, y: rowY(middle, i, rows), exchangeY: middle })));
      bands.push({ exchange, stats, y: middle, unlisted, unlistedY: rowY(middle, rows - 1, rows) });
      y += height;
    }
    y += 2 * GAP;
    return { name, top, height: y - GAP - top };
  });
  // A fixed order keeps each publisher's element in place, which its animation needs.
  publishers.sort((a, b) => a.id.localeCompare(b.id));
  return { hosts, bands, publishers, height: y };
}

/** Returns the middle of row i, where all rows together are centred on y. @param {number} y @param {number} i @param {number} rows */
export const rowY = (y, i, rows) => y + (i - (rows - 1) / 2) * ROW;

/** Returns the publishers to show at an Exchange. Those that have just moved come first. @param {Exchange} exchange @param {History} history */
function publishersAt(exchange, history) {
  return [...history.publishers]
    .map(([id, placement]) => ({ id, ...placement }))
    .filter((p) => p.exchange === exchange.id && p.seen === history.time)
    .sort((a, b) => Number(!a.move) - Number(!b.move) || a.id.localeCompare(b.id))
    .slice(0, MAX_ROWS);
}
