// The chart of a queue's message rates.

import { h } from "./dom.js";
import { count } from "./format.js";
import { CHART_SPAN_MS } from "./history.js";
/** @import {History} from "./history.js" */

/** @param {History} history */
function ceiling({ samples }) {
  const peak = Math.max(10, ...samples.flatMap((sample) => [sample.in, sample.out]));
  const step = 10 ** Math.floor(Math.log10(peak));
  return Math.ceil((peak * 1.05) / step) * step;
}

/** The bare lines, which stretch to any box. @param {History} history */
export function sparkline(history) {
  const top = ceiling(history);
  const xs = history.samples.map((sample) => (100 - (100 * (history.time - sample.time)) / CHART_SPAN_MS).toFixed(2));
  const series = /** @type {const} */ (["out", "in"]).map((name) => {
    const points = history.samples.map((sample, i) => `${xs[i]},${(100 - (100 * sample[name]) / top).toFixed(2)}`).join(" ");
    return h("g", { class: name }, h("polygon", { points: `${xs[0]},100 ${points} 100,100` }), h("polyline", { points }));
  });
  return h("svg", { class: "lines", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, series);
}

/** @param {History} history */
export function chart(history) {
  const top = ceiling(history);
  return h("div", { class: "chart", role: "img", "aria-label": "Messages per second, in and out, over the last minute" },
    h("div", { class: "y-axis" }, [top, top / 2, 0].map((n) => h("span", {}, count(n)))),
    sparkline(history),
    h("div", { class: "x-axis" }, ["60 s ago", "30 s", "now"].map((label) => h("span", {}, label))));
}
