// Patches the DOM to match new markup. Matching elements are reused, which preserves their focus,
// scroll position, selection and input.

/**
 * Updates the children of `element` to match `html`.
 * @param {Element} element
 * @param {string} html
 */
export function patchElement(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const focused = document.activeElement;
  patchChildren(element, template.content);
  // An element loses focus when it is moved.
  if (focused?.id && focused !== document.activeElement) {
    document.getElementById(focused.id)?.focus({ preventScroll: true });
  }
}

/**
 * Matches children by node name and id, and in document order if those are equal.
 * @param {Element} current
 * @param {ParentNode} target
 */
function patchChildren(current, target) {
  /** @param {ChildNode} node */
  const getKey = (node) => `${node.nodeName}#${node instanceof Element ? node.id : ""}`;
  const unmatched = Map.groupBy(current.childNodes, getKey);
  const children = [...target.childNodes].map((node) => {
    const match = unmatched.get(getKey(node))?.shift();
    if (match) patchNode(match, node);
    return match ?? node;
  });
  for (const node of [...unmatched.values()].flat()) node.remove();
  let next = current.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else current.insertBefore(child, next);
  }
}

/**
 * @param {ChildNode} current
 * @param {ChildNode} target
 */
function patchNode(current, target) {
  if (current instanceof Element && target instanceof Element) {
    for (const name of current.getAttributeNames()) {
      // The `open` attribute of a `details` element is client-side state.
      if (!target.hasAttribute(name) && name !== "open") current.removeAttribute(name);
    }
    for (const { name, value } of target.attributes) {
      if (current.getAttribute(name) !== value) current.setAttribute(name, value);
    }
    patchChildren(current, target);
  } else if (current.nodeValue !== target.nodeValue) {
    current.nodeValue = target.nodeValue;
  }
}
