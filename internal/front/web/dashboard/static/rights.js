// What the user who has logged in may do. The cluster checks that anyway: this only spares the attempt.

/** @import {View} from "./dom.js" */
/** @typedef {{rights?: string[]}} Subject A queue or a host. In a cluster without security it has no rights, and all is allowed. */

/** @param {string} right @param {Subject} subject */
export const may = (right, { rights }) => !rights || rights.includes(right);

/** Disables a button for a user who lacks the right, and says why. @param {string} right @param {Subject} subject @param {View} button @returns {View} */
export const needs = (right, subject, button) =>
  (may(right, subject) ? button : { ...button, props: { ...button.props, disabled: true, title: `This needs the ${right} right.` } });

/** @param {Subject} subject @param {View} button */
export const forAdmin = (subject, button) => needs("admin", subject, button);
