// The store browser.

import {
  createElement, createRow, fetchText, formatAmount, getElement, sum, updateChildren,
} from "./common.js";

const PAGE_ROW_COUNT = 8;
const MAX_INLINE_LENGTH = 200;

let stores = [];
let sizes = [];
let pages = []; // the parameters of each page up to the current one
let nextCursor = null;
let latestReadId = 0;
let isStoreEmpty = false; // as of the last read

const getSelectedStore = () => stores[getElement("store").selectedIndex];
const hasWindows = (store) => store.kind === "window" || store.kind === "session";

export async function openBrowser() {
  stores = JSON.parse(await fetchText("stores"));
  getElement("browser").hidden = !stores.length;
  getElement("store").replaceChildren(...stores.map((store) => new Option(store.name)));
  if (stores.length) resetSearch();
}

export function showSizes(latest = sizes) {
  sizes = latest;
  // Every instance has all of a global store, which counts once.
  const own = sizes.filter((size) => size.name === getSelectedStore()?.name);
  const parts = [...new Map(own.map((size) => [size.partition, size])).values()];
  const [entries, bytes] = ["entries", "bytes"].map((name) => sum(parts.map((p) => p[name])));
  const size = bytes < 1e6 ? `${formatAmount(bytes / 1e3)} kB` : `${formatAmount(bytes / 1e6)} MB`;
  updateChildren(getElement("store-size"), parts.length ? `${formatAmount(entries)} ${entries === 1 ? "entry" : "entries"}, ${size}` : "");
  if (isStoreEmpty && entries) readPage(pages);
}

function resetSearch() {
  const store = getSelectedStore();
  getElement("mode").disabled = hasWindows(store);
  getElement("mode").value = hasWindows(store) || store.keys === "JSON" ? "key" : "prefix";
  getElement("key").value = "";
  getElement("key").placeholder = `all keys, or one as ${store.keys}`;
  getElement("time-range").hidden = !hasWindows(store);
  showSizes();
  runSearch();
}

function runSearch() {
  const key = getElement("key").value;
  const parameters = key ? { [getElement("mode").value]: key } : {};
  if (hasWindows(getSelectedStore())) {
    parameters.reverse = getElement("newest-first").checked;
    for (const bound of ["start", "end"]) {
      const time = getElement(bound).valueAsNumber; // read as UTC
      if (!Number.isNaN(time)) parameters[bound] = Math.max(time, 0);
    }
  }
  const isLookup = "key" in parameters && !hasWindows(getSelectedStore());
  readPage([isLookup ? parameters : { ...parameters, limit: PAGE_ROW_COUNT }]);
}

async function readPage(newPages) {
  const store = getSelectedStore();
  const readId = ++latestReadId;
  isStoreEmpty = false;
  let rows = [];
  let next = null;
  let outcome;
  try {
    const query = new URLSearchParams(newPages.at(-1));
    const response = parseExactly(await fetchText(`stores/${store.name}?${query}`));
    [rows, next] = response.rows ? [response.rows, response.next] : [[response], null];
    outcome = `${rows.length || "No"} ${rows.length === 1 ? "row" : "rows"}`;
    if (next || newPages.length > 1) outcome += `, page ${newPages.length}`;
  } catch (error) {
    outcome = error.message;
    if (error.code === "not_ready") {
      setTimeout(() => readId === latestReadId && readPage(newPages), 1000);
    }
  }
  if (readId !== latestReadId) return;
  [pages, nextCursor] = [newPages, next];
  isStoreEmpty = !rows.length && !["key", "prefix", "start", "end"].some((name) => name in pages[0]);
  getElement("more").hidden = !next;
  getElement("previous").hidden = pages.length < 2;
  getElement("outcome").textContent = outcome;
  showRows(store, rows);
}

function showRows(store, rows) {
  const columns = [
    ["Key", "data", (row) => collapseText(store.keys === "JSON" ? JSON.stringify(row.key) : row.key)],
    ...(hasWindows(store) ? [["Window (UTC)", "time", formatWindow]] : []),
    ["Value", "data", (row) => collapseText(JSON.stringify(row.value))],
    ["Partition", "number", (row) => row.partition],
  ];
  getElement("columns").replaceChildren(createRow("th", columns.map(([title, kind]) => [kind, title])));
  getElement("rows").replaceChildren(
    ...rows.map((row) => createRow("td", columns.map(([, kind, format]) => [kind, format(row)]))),
  );
}

function collapseText(text) {
  if (!(text?.length > MAX_INLINE_LENGTH)) return text;
  const summary = `${text.slice(0, MAX_INLINE_LENGTH / 2)}… (${formatAmount(text.length)} characters)`;
  return createElement("details", "", createElement("summary", "", summary), text);
}

function formatWindow(row) {
  const times = [row.start, row.end].map((time) => Number(time.rawJSON ?? time));
  const length = times.some((time) => time % 1000) ? 23 : 19; // with or without milliseconds
  const [start, end] = times.map((time) => new Date(time).toJSON()?.slice(0, length).split("T") ?? ["…"]);
  return `${start.join(" ")} – ${end.slice(start[0] === end[0] ? 1 : 0).join(" ")}`;
}

// JavaScript would round a 64-bit id, and show 1.0 as 1.
function parseExactly(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

getElement("store").onchange = resetSearch;
getElement("newest-first").onchange = runSearch;
getElement("more").onclick = () => readPage([...pages, { ...pages[0], cursor: nextCursor }]);
getElement("previous").onclick = () => readPage(pages.slice(0, -1));
getElement("search").onsubmit = (event) => {
  event.preventDefault();
  runSearch();
};
