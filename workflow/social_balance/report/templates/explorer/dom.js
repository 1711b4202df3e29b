// DOM helpers. Text from models and users is inserted only as text nodes, never as HTML.
const root = document.getElementById("explorer");
const getElement = (id) => root.querySelector(`#${id}`);

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const createHtml = (tag, attributes, ...children) => populateNode(document.createElement(tag), attributes, children);

const createSvg = (tag, attributes, ...children) =>
  populateNode(document.createElementNS(getElement("network").namespaceURI, tag), attributes, children);

/** Set the text of element `id`, and hide the element if `text` is empty. */
function setText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

/** Set the [value, label] `options` of a select element. Unchanged options are kept, so an open dropdown stays open. */
function setOptions(id, options, selectedValue) {
  const select = getElement(id);
  const isUnchanged = ([value, label], index) => select[index].value === String(value) && select[index].textContent === label;
  if (select.length !== options.length || !options.every(isUnchanged)) {
    select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  }
  select.value = selectedValue;
}

/** Return the first of `items` with the lowest finite score, or undefined if there is none. */
function findMinBy(items, getScore) {
  let [bestItem, minScore] = [undefined, Infinity];
  for (const item of items) {
    const score = getScore(item);
    if (score < minScore) [bestItem, minScore] = [item, score];
  }
  return bestItem;
}

const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
