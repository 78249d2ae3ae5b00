// The fields of a form that choose messages by their keys.

import { field } from "./widgets.js";

export const filterFields = () => [
  field("Key prefix", { name: "prefix", placeholder: "any key" }),
  field("Or key pattern", { name: "match", placeholder: "eu.*.paid" }),
];

/** Returns the fields of a form that are filled in, as a query. @param {HTMLFormElement} form @returns {Record<string, string>} */
export const readFilter = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value));
