// Views are trees made with `h`. `render` changes only what differs, so that a live update keeps
// focus, selection and scrolling. Strings become text nodes: nothing here parses markup.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap(); // the props that each element has now
const identities = new WeakMap(); // an element is reused only for the same selector and key

/** `h("a.button", { href }, "Text")`. Props may be left out, and so may empty children. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = isProps(rest[0]) ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new View(tag, props, rest, `${selector} ${props.key ?? ""}`);
}

export function render(parent, children) {
  const wanted = [children].flat(Infinity).filter((each) => each || each === 0);
  const spare = Map.groupBy(parent.childNodes, (node) => identities.get(node));
  const nodes = wanted.map((each) => spare.get(identityOf(each))?.shift() ?? create(each, parent));
  for (const stale of [...spare.values()].flat()) stale.remove();
  let next = parent.firstChild;
  nodes.forEach((node, position) => {
    update(node, wanted[position]);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}

class View {
  constructor(tag, props, children, identity) {
    Object.assign(this, { tag, props, children, identity });
  }
}

function isProps(value) {
  return Boolean(value) && Object.getPrototypeOf(value) === Object.prototype;
}

function identityOf(view) {
  return view instanceof View ? view.identity : "#text";
}

function create(view, parent) {
  if (!(view instanceof View)) return document.createTextNode("");
  return document.createElementNS(view.tag === "svg" ? SVG : parent.namespaceURI, view.tag);
}

function update(node, view) {
  identities.set(node, identityOf(view));
  if (!(view instanceof View)) {
    if (node.data !== String(view)) node.data = view;
    return;
  }
  render(node, view.children); // first, since a select's value needs its options
  const before = drawn.get(node) ?? {};
  for (const name of Object.keys({ ...before, ...view.props })) {
    if (name !== "key" && before[name] !== view.props[name]) set(node, name, view.props[name]);
  }
  drawn.set(node, view.props);
}

function set(element, name, value) {
  if (name.startsWith("on")) element[name] = value;
  else if (name === "value") setValue(element, value ?? "");
  else if (value === undefined || value === null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
}

/** To write what the user has just typed would end a composition, and their undo history. */
function setValue(element, value) {
  if (element.value !== value || element.localName === "option") element.value = value;
}
