// The page's address, whose fragment names the selected queue as #/NAME. Without the slash a browser
// would scroll to the card that has the queue's name as its ID.

/** @import {Queue} from "./api.js" */

/** A queue that this page has just created or removed, which the polls may not show yet. @type {{name: string, listed: boolean} | undefined} */
let awaited;

/** @param {string} name */
export const queueLink = (name) => `#/${name}`;

/** Goes to a new queue as soon as it is listed. @param {string} name */
export function openWhenListed(name) {
  awaited = { name, listed: true };
}

/** Leaves a removed queue as soon as it is no longer listed. @param {string} name */
export function leaveWhenGone(name) {
  awaited = { name, listed: false };
}

/**
 * Returns the name of the selected queue. If the address has none, it gets that of the first queue, so that
 * the page stays there when others are created.
 * @param {Queue[]} queues
 */
export function settleAddress(queues) {
  let name = location.hash.replace(/^#\/?/, "");
  if (awaited && queues.some((q) => q.name === awaited?.name) === awaited.listed) {
    if (awaited.listed) {
      name = awaited.name;
      history.pushState(null, "", pageURL(name));
    } else if (name === awaited.name) {
      name = "";
    }
    awaited = undefined;
  }
  name ||= queues[0]?.name ?? "";
  if (location.hash !== (name && queueLink(name))) {
    history.replaceState(null, "", pageURL(name));
    // An address without the slash may scroll the page. Reading scrollY makes a browser do that now, and not afterwards.
    if (scrollY > 0) scrollTo(0, 0);
  }
  return name;
}

/** It keeps all else of the document's URL, since history refuses one with another login. @param {string} name */
function pageURL(name) {
  const url = new URL(document.URL);
  url.hash = name && queueLink(name);
  return url;
}
