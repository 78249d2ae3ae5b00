// The chart of a queue's message rates.

import { h } from "./dom.js";
import { count } from "./format.js";
import { CHART_SPAN_MS } from "./history.js";
/** @import {History} from "./history.js" */

/** @param {History} history */
function axisMaximum({ samples }) {
  const peak = Math.max(10, ...samples.flatMap((sample) => [sample.in ?? 0, sample.out ?? 0]));
  const step = 10 ** Math.floor(Math.log10(peak));
  return Math.ceil((peak * 1.05) / step) * step;
}

/** Returns the points of one line, in segments. The line breaks wherever the rate is not known. @param {History} history @param {"in" | "out"} name */
function segments(history, name) {
  const top = axisMaximum(history);
  const scale = (/** @type {number} */ share) => (100 - 100 * share).toFixed(2);
  /** @type {string[][][]} */
  const all = [[]];
  for (const { time, [name]: rate } of history.samples) {
    if (rate === undefined) all.push([]);
    else all[all.length - 1].push([scale((history.time - time) / CHART_SPAN_MS), scale(rate / top)]);
  }
  return all.filter((segment) => segment.length > 0);
}

/** Draws the lines without axes. They stretch to any box. @param {History} history */
export function sparkline(history) {
  const series = /** @type {const} */ (["out", "in"]).map((name) => h("g", { class: name }, segments(history, name).flatMap((segment) => {
    const points = segment.join(" ");
    const [left, right] = [segment[0][0], segment[segment.length - 1][0]];
    // With its first point twice, a segment of one sample is drawn as a dot.
    return [h("polygon", { points: `${left},100 ${points} ${right},100` }), h("polyline", { points: `${segment[0]} ${points}` })];
  })));
  return h("svg", { class: "lines", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, series);
}

/** @param {History} history */
export function chart(history) {
  const top = axisMaximum(history);
  return h("div", { class: "chart", role: "img", "aria-label": "Messages per second, in and out, over the last minute" },
    h("div", { class: "y-axis" }, [top, top / 2, 0].map((n) => h("span", {}, count(n)))),
    sparkline(history),
    h("div", { class: "x-axis" }, ["60 s ago", "30 s", "now"].map((label) => h("span", {}, label))));
}
