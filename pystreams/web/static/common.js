// Text reaches the page only as text nodes, so no record can become markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createRow = (tag, cells) =>
  createElement("tr", "", ...cells.map(([className, cell]) => createElement(tag, className, cell)));

// Like replaceChildren, but changes only what differs, which keeps the selection and the focus.
export function updateChildren(parent, ...children) {
  const oldNodes = [...parent.childNodes];
  children.forEach((child, index) => {
    const [oldNode, newNode] = [oldNodes[index], child.nodeType ? child : new Text(child)];
    if (!oldNode) parent.append(newNode);
    else if (oldNode.nodeName !== newNode.nodeName) oldNode.replaceWith(newNode);
    else if (!oldNode.isEqualNode(newNode)) updateNode(oldNode, newNode);
  });
  for (const oldNode of oldNodes.slice(children.length)) oldNode.remove();
}

function updateNode(oldNode, newNode) {
  if (oldNode instanceof Text) {
    if (!getSelection().containsNode(oldNode, true) || getSelection().isCollapsed) {
      oldNode.data = newNode.data;
    }
    return;
  }
  for (const name of oldNode.getAttributeNames()) {
    if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  }
  for (const { name, value } of newNode.attributes) oldNode.setAttribute(name, value);
  updateChildren(oldNode, ...newNode.childNodes);
}

export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

export const sumValues = (byLabel) => sum(Object.values(byLabel ?? {}));

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const formatAmount = (number) =>
  number == null ? "–" : compact.format(number < 10 ? number.toFixed(1) : Math.round(number));

export const formatRate = (rate) => (rate == null ? "–" : `${formatAmount(rate)}/s`);

export const formatShare = (share) => `${Math.round(100 * share)}%`;

export function formatDuration(seconds) {
  if (seconds == null) return "–";
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
  const [unit, length] = units.find(([, each]) => seconds >= each) ?? ["ms", 0.001];
  return `${formatAmount(seconds / length)} ${unit}`;
}

// Returns null if any part is unknown.
export const sumLag = (inputs) =>
  !inputs.length || inputs.some(({ lag }) => lag == null) ? null : sum(inputs.map(({ lag }) => lag));

// Returns the body's text, or throws an error that has the response's `code`.
export async function fetchText(path, method = "GET") {
  const token = sessionStorage.getItem(`token ${location.pathname}`);
  const response = await fetch(path, {
    method,
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(10_000),
  });
  if (response.ok) return response.text();
  const problem = await response.json().catch(() => ({ error: `status ${response.status}` }));
  throw Object.assign(new Error(problem.error), { code: problem.code });
}

export function saveToken(token) {
  // Drop the characters that a header cannot carry.
  sessionStorage.setItem(`token ${location.pathname}`, token.replace(/[^!-~]/g, ""));
}
