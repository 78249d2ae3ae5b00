// The fields of a form that choose a place in a queue.

import { field, selectField } from "./widgets.js";

export const timeField = () => field("Time, by your clock", { name: "time", type: "datetime-local", step: 1, required: true });

/** @param {string} label @param {string} initial @param {FormData} form */
export function placeFields(label, initial, form) {
  const place = selectField(label, "place", initial, [["start", "The oldest message"], ["time", "A time"], ["now", "Now"]]);
  return (form.get("place") ?? initial) === "time" ? [place, timeField()] : [place];
}

/** Returns the place as the API takes it. @param {FormData} form */
export const readPlace = (form) => (form.get("place") === "time" ? new Date(String(form.get("time"))).toISOString() : form.get("place"));
