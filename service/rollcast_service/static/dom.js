// Builds elements from text only, so that no id or note is ever read as markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const term = (name, value, tone = "") =>
  element("div", {}, element("dt", {}, name), element("dd", { class: tone }, value));

/** Replaces the children that differ, so that a refresh costs nobody their selection or their focus. */
export function show(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.href;
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
  if (focused) [...parent.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

export const showText = (parent, text) => show(parent, text ? [new Text(text)] : []);
