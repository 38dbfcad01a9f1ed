// Describes elements, and changes the document to match. Nodes that stay are left alone, and so are the focus, the
// selection and the scrolling in them. A string only ever becomes a text node or an attribute's value, never markup.

const SVG = "http://www.w3.org/2000/svg";
const shown = new WeakMap();

/** `h("td.number", {title}, ...children)`. A child that is null, undefined or false is left out, but keeps its place. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const hasProperties = children[0]?.constructor === Object;
  const { key, ...properties } = hasProperties ? children.shift() : {};
  properties.class = [...classes, properties.class].filter(Boolean).join(" ") || null;
  return new Description(tag, key, properties, children);
}

class Description {
  constructor(tag, key, properties, children) {
    Object.assign(this, { tag, key, properties, children });
  }
}

const isAbsent = (value) => value == null || value === false;

/** A child is known by its key or, without one, by its place among the nested arrays. */
function flatten(children, path, into) {
  children.forEach((child, at) => {
    if (Array.isArray(child)) flatten(child, `${path}${at}.`, into);
    else if (!isAbsent(child))
      into.set(child.key == null ? `${path}${at} ${child.tag}` : `${path} ${child.key}`, child);
  });
  return into;
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  return tag === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
}

function setText(node, text) {
  if (text === node.data) return;
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function setProperties(node, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (value === before[name]) continue;
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on") || name === "value") node[name] = value;
    else if (isAbsent(value)) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

export function patch(parent, children, properties = {}) {
  const before = shown.get(parent) ?? { nodes: new Map(), properties: {} };
  const [wanted, nodes] = [flatten(children, "", new Map()), new Map()];
  for (const [key, node] of before.nodes) if (!wanted.has(key)) node.remove();
  let next = before.nodes.size ? parent.firstChild : null;
  for (const [key, child] of wanted) {
    const node = before.nodes.get(key) ?? create(parent, child);
    if (child.tag) patch(node, child.children, child.properties);
    else setText(node, String(child));
    // Moving a node takes the focus from it, so the others move around that one.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
    nodes.set(key, node);
  }
  setProperties(parent, before.properties, properties);
  shown.set(parent, { nodes, properties });
}
