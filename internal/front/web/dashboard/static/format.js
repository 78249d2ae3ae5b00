// Numbers and names as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

/** Stands for a figure that is not known. */
export const DASH = "–";

/** @param {number | undefined} n */
export const count = (n) => (n === undefined ? DASH : compact.format(n));

/** @param {number | undefined} n */
export const byteRate = (n) => (n === undefined ? `${DASH} B/s` : `${bytes(n)}/s`);

/** @param {number | undefined} n */
export function bytes(n) {
  if (n === undefined) return DASH;
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), UNITS.length - 1);
  return `${Number((n / 1024 ** power).toFixed(1))} ${UNITS[power]}`;
}

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** Is like plural, for a number that may not be known. @param {number | undefined} n @param {string} noun */
export const amount = (n, noun) => (n === undefined ? `an unknown number of ${noun}s` : plural(n, noun));

/** Formats a duration in the largest unit that loses nothing. @param {number} ms */
export function duration(ms) {
  const [unit, size] = Object.entries({ day: 864e5, hour: 36e5, minute: 6e4, second: 1e3 }).find(([, n]) => ms % n === 0) ?? ["millisecond", 1];
  return plural(ms / size, unit);
}

/** Formats an age, rounded down, in the largest unit that it has two of. @param {number} ms */
export function age(ms) {
  const [unit, size] = Object.entries({ d: 864e5, h: 36e5, min: 6e4 }).find(([, n]) => ms >= 2 * n) ?? ["s", 1e3];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {string | number} time */
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {string} time */
export const dateTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** Shortens a text in the middle, since IDs often differ only at one end. @param {string} text @param {number} max */
export const shorten = (text, max) => (text.length <= max ? text : `${text.slice(0, max - 6)}…${text.slice(-5)}`);

/** Spells out characters that are invisible or that reorder their neighbours. @param {string} text */
export const visible = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Is like visible, but keeps line feeds and tabs. @param {string} text */
export const visibleLines = (text) => text.replace(/[^\n\t]+/g, visible);
