// The pieces that every view is made of.

import { h } from "./dom.js";
/** @import {Child, View} from "./dom.js" */

/** @param {string} id @param {string} title @param {Child[]} tools @param {Child[]} body */
export const card = (id, title, tools, ...body) => h("section", { key: id, id, class: "card" },
  h("header", {}, h("h2", {}, title), h("div", { class: "tools" }, tools)), body);

/** @param {string} text @param {() => void} onclick @param {string} [label] for when the text alone is ambiguous */
export const button = (text, onclick, kind = "", label) => h("button", { type: "button", class: kind, onclick, "aria-label": label }, text);

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${state}` }, state);

/** @param {string} text */
export const hint = (text) => h("p", { class: "hint" }, text);

/** @param {string[]} headings @param {View[]} rows */
export const table = (headings, rows) => h("div", { class: "scroll", tabindex: 0 },
  h("table", {}, h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)))), h("tbody", {}, rows)));

/** @param {string | number} key @param {Child[]} cells */
export const row = (key, ...cells) => h("tr", { key }, cells.map((cell) => h("td", {}, cell)));

/** @param {string} label @param {import("./dom.js").Props} input */
export const field = (label, input) => h("label", {}, label, h("input", { autocomplete: "off", autocapitalize: "off", ...input }));

/** @param {string} label @param {string} name @param {string} initial @param {string[][]} options pairs of a value and its text */
export const selectField = (label, name, initial, options) => h("label", {}, label,
  h("select", { name }, options.map(([value, text]) => h("option", { value, selected: value === initial }, text))));
