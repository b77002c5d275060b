// Building the page from data. Strings only ever become text nodes, so no label can be markup.

export const byId = (id) => document.getElementById(id);

/** Describes an element. Children that are false, null or "" are left out. */
export function h(tag, attributes, ...children) {
  return { tag, attributes, children: children.flat().filter(Boolean) };
}

/** Makes `parent`'s children match. It keeps what it can, so focus and clicks survive an update. */
export function patch(parent, children) {
  children.forEach((wanted, index) => {
    const old = parent.childNodes[index];
    const isText = typeof wanted === "string";
    let node = old;
    if (old?.nodeName.toLowerCase() !== (isText ? "#text" : wanted.tag)) {
      node = isText ? document.createTextNode("") : document.createElement(wanted.tag);
      if (old) old.replaceWith(node);
      else parent.append(node);
    }
    if (isText) {
      if (node.data !== wanted) node.data = wanted;
      return;
    }
    for (const name of node.getAttributeNames()) {
      if (!(name in wanted.attributes)) node.removeAttribute(name);
    }
    for (const [name, value] of Object.entries(wanted.attributes)) {
      if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
    }
    patch(node, wanted.children);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

export function setText(id, text) {
  patch(byId(id), text ? [text] : []);
}

export function show(id, isShown) {
  if (byId(id).hidden === isShown) byId(id).hidden = !isShown;
}
