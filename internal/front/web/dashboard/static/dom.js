// Views describe the page, and render changes only what differs. So focus, selection and typed text
// survive each refresh, and since no markup is ever parsed, text from the cluster stays text.

/**
 * Attributes, and four special kinds: `key` names an element among its siblings, `onclick` and the
 * like are handlers, `checked` is a checkbox's state, and `css` is a set of style properties.
 * @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void) | Record<string, string>>} Props
 * @typedef {{tag: string, props: Props, children: (View | string)[]}} View
 * @typedef {View | string | false | undefined} Child
 */

/** @type {WeakMap<Node, {key: string, props: Props}>} */
const rendered = new WeakMap();

/** @type {(tag: string, props?: Props, ...children: (Child | Child[])[]) => View} */
export const h = (tag, props = {}, ...children) => ({
  tag,
  props,
  children: children.flat().filter((child) => child !== false && child !== undefined),
});

/** @param {Element} parent @param {(View | string)[]} views */
export function render(parent, views) {
  const keys = views.map((view, i) => (typeof view === "string" ? `text ${i}` : `${view.tag} ${view.props.key ?? i}`));
  const wanted = new Set(keys);
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  // Removing comes first, so that the survivors need not move: moving an element takes its focus.
  for (const node of [...parent.childNodes]) {
    const key = rendered.get(node)?.key ?? "";
    if (wanted.delete(key)) kept.set(key, node);
    else node.remove();
  }
  views.forEach((view, i) => {
    const node = kept.get(keys[i]) ?? create(parent, view);
    kept.delete(keys[i]);
    if (typeof view !== "string") update(/** @type {HTMLElement} */ (node), view);
    else if (node.nodeValue !== view) node.nodeValue = view;
    rendered.set(node, { key: keys[i], props: typeof view === "string" ? {} : view.props });
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

/** @param {Element} parent @param {View | string} view */
function create(parent, view) {
  if (typeof view === "string") return document.createTextNode(view);
  return document.createElementNS(view.tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, view.tag);
}

/** @param {HTMLElement} element @param {View} view */
function update(element, { props, children }) {
  const before = rendered.get(element)?.props ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on") || name === "checked") Reflect.set(element, name, value ?? null);
    else if (typeof value === "object") Object.assign(element.style, value);
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  render(element, children);
}
