// The topology diagram: zoom, panning, and each node's live figures.

import {
  createSvgElement, fetchText, formatAmount, formatRate, formatShare, getElement, sum, sumLag,
  updateChildren,
} from "./common.js";

const MIN_READABLE_SCALE = 0.9; // of a 12 px font
const ZOOM_STEP = 1.25;
const MAX_HALF_WIDTH = 700; // in pixels
const MIN_MARKED_SHARE = 0.02;

const viewport = getElement("topology");
let scale = 1;

const getSize = (dimension) => Number(viewport.firstChild.getAttribute(dimension));
const listNodes = () => [...viewport.querySelectorAll(".node")];

export async function loadTopology() {
  const svg = new DOMParser().parseFromString(await fetchText("topology.svg"), "image/svg+xml");
  viewport.replaceChildren(svg.documentElement);
  viewport.classList.toggle("wide", getSize("width") > MAX_HALF_WIDTH);
  for (const node of listNodes()) {
    const [x, y, width, height] = ["x", "y", "width", "height"].map(
      (name) => Number(node.querySelector("rect").getAttribute(name)),
    );
    const createMark = (name, position) =>
      createSvgElement("text", { class: `mark ${name}`, "text-anchor": "start", ...position });
    node.append(
      createMark("count", { x: x + width / 2 + 10, y: y - 4 }),
      createMark("share", { x: x + width - 12, y: y + height + 3 }),
    );
  }
}

export function resetZoom() {
  setScale(Math.max(Math.min(viewport.clientWidth / getSize("width"), 1), MIN_READABLE_SCALE));
}

// Keeps the centre of the viewport in position.
function setScale(newScale) {
  const ratio = Math.min(Math.max(newScale, 0.05), 3) / scale;
  const { scrollLeft, scrollTop, clientWidth, clientHeight } = viewport;
  scale *= ratio;
  viewport.firstChild.style.width = `${Math.floor(scale * getSize("width"))}px`;
  viewport.scrollTo(
    scrollLeft && (scrollLeft + clientWidth / 2) * ratio - clientWidth / 2,
    scrollTop && (scrollTop + clientHeight / 2) * ratio - clientHeight / 2,
  );
}

export function revealNode(name) {
  for (const node of listNodes()) {
    if (node.classList.toggle("selected", node.dataset.node === name)) {
      node.scrollIntoView({ block: "center", inline: "center" });
    }
  }
}

export function showTopology({ summary, sink_topics }, holds, workerSeconds) {
  const { rates, inputs, warnings } = summary;
  // Maps, since an operator may be named like a property of every object.
  const [read, produced, written, seconds, topics, externalRates] = [
    rates.read_records, rates.produced_records, rates.written_records, rates.operator_seconds, sink_topics,
    rates.sink_records,
  ].map((byLabel) => new Map(Object.entries(byLabel)));
  for (const sub of viewport.querySelectorAll(".sub")) {
    updateChildren(sub.querySelector(".live"), `writes ${formatRate(written.get(sub.dataset.sub) ?? 0)}`);
  }
  for (const node of listNodes()) {
    const name = node.dataset.node;
    const [rejected, late] = ["rejected_records", "late_records"].map((expected) =>
      sum(warnings.filter(({ counter, label }) => counter === expected && label === name).map(({ count }) => count)),
    );
    const isHeld = holds.some(({ source }) => source === name);
    const share = (seconds.get(name) ?? 0) / workerSeconds;
    node.classList.toggle("rejecting", rejected > 0);
    node.classList.toggle("late", late > 0);
    node.classList.toggle("held", isHeld);
    const marks = [rejected && `${formatAmount(rejected)} rejected`, late && `${formatAmount(late)} late`, isHeld && "held"];
    updateChildren(node.querySelector(".count"), marks.filter(Boolean).join(", "));
    updateChildren(node.querySelector(".share"), share >= MIN_MARKED_SHARE ? formatShare(share) : "");
    if (node.classList.contains("source")) {
      const own = inputs.filter(({ source }) => source === name);
      const lag = own.length ? ` · lag ${formatAmount(sumLag(own))}` : "";
      updateChildren(node.querySelector(".live"), formatRate(read.get(name) ?? 0) + lag);
    } else if (externalRates.has(name)) {
      updateChildren(node.querySelector(".live"), formatRate(externalRates.get(name)));
    } else if (topics.get(name)) {
      // The count is by topic, so it is only a total if several sinks write that topic.
      const isShared = [...topics.values()].filter((topic) => topic === topics.get(name)).length > 1;
      const rate = formatRate(produced.get(topics.get(name)) ?? 0);
      updateChildren(node.querySelector(".live"), isShared ? `topic ${rate}` : rate);
    }
  }
}

getElement("zoom-in").onclick = () => setScale(scale * ZOOM_STEP);
getElement("zoom-out").onclick = () => setScale(scale / ZOOM_STEP);
getElement("zoom-reset").onclick = () => setScale(1);
getElement("zoom-fit").onclick = () =>
  setScale(Math.min(viewport.clientWidth / getSize("width"), (0.77 * innerHeight) / getSize("height")));
viewport.onpointerdown = (event) => {
  const isText = event.target.closest("text");
  if (event.pointerType !== "mouse" || event.button || isText || event.target === viewport) return;
  event.preventDefault();
  viewport.setPointerCapture(event.pointerId);
};
viewport.onpointermove = (event) => {
  if (viewport.hasPointerCapture(event.pointerId)) viewport.scrollBy(-event.movementX, -event.movementY);
};
