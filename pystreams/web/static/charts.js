// The tiles: each current total, with its history.

import {
  createElement, createSvgElement, formatAmount, formatDuration, formatRate, getElement, sum,
  sumValues, updateChildren,
} from "./common.js";

const [WIDTH, HEIGHT] = [100, 24];
const MIN_SPAN_SECONDS = 60;
const TREND_POINT_COUNT = 6;

function getMean(rates, histogram) {
  const count = sumValues(rates[`${histogram}_count`]);
  return count ? sumValues(rates[`${histogram}_sum`]) / count : null;
}

function describeLagTrend({ lag, history, rates }) {
  if (lag == null) return "unknown";
  const [first, last] = [history.slice(-TREND_POINT_COUNT)[0], history.at(-1)];
  if (first?.group_lag == null || last.group_lag == null || first === last) return "";
  const slope = (last.group_lag - first.group_lag) / (last.time - first.time);
  if (lag <= sumValues(rates.read_offsets)) return ""; // under a second of input
  if (slope < 0) return `caught up in about ${formatDuration(lag / -slope)}`;
  return slope > 0 ? `rising by ${formatRate(slope)}` : "not falling";
}

function createChart(history, field, format) {
  const end = history.at(-1)?.time ?? 0;
  const span = Math.max(end - (history[0]?.time ?? 0), MIN_SPAN_SECONDS);
  const peak = Math.max(0, ...history.map((point) => point[field] ?? 0));
  const getX = (point) => WIDTH * (1 - (end - point.time) / span);
  const getY = (point) => HEIGHT - 1 - ((HEIGHT - 3) * point[field]) / (peak || 1);
  // An unknown value leaves a gap.
  const segments = [[]];
  for (const point of history) {
    if (point[field] == null) segments.push([]);
    else segments.at(-1).push(point);
  }
  const shapes = segments.filter((segment) => segment.length > 1).flatMap((segment) => {
    const line = segment.map((point) => `${getX(point)},${getY(point)}`).join(" ");
    const area = `${getX(segment[0])},${HEIGHT} ${line} ${getX(segment.at(-1))},${HEIGHT}`;
    return [createSvgElement("polygon", { points: area }), createSvgElement("polyline", { points: line })];
  });
  const tooltips = history.slice(1).map((point, index) => {
    const x = getX(history[index]);
    const text = `${format(point[field])}, ${formatDuration(end - history[index].time)} ago`;
    const bounds = { x, width: getX(point) - x, height: HEIGHT };
    return createSvgElement("rect", bounds, createSvgElement("title", {}, text));
  });
  const attributes = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true };
  const labels = [`last ${formatDuration(span)}`, `peak ${format(peak)}`];
  return [
    createSvgElement("svg", attributes, ...shapes, ...tooltips),
    createElement("span", "note range", ...labels.map((label) => createElement("span", "", label))),
  ];
}

function createTile(id, title, value, note, chart) {
  const figure = createElement("div", "", createElement("strong", "", value), " ", createElement("span", "note", note));
  const tile = createElement("div", "tile", createElement("span", "note", title), figure, ...chart);
  tile.id = id;
  return tile;
}

export function showTiles(summary) {
  const { rates, history, lag, warnings } = summary;
  const createRateTile = (name, title) =>
    createTile(name, title, formatRate(sumValues(rates[name])), "", createChart(history, `${name}_rate`, formatRate));
  const getCount = (name) => sum(warnings.filter(({ counter }) => counter === name).map(({ count }) => count));
  const latency = createTile(
    "latency", "End to end, mean", formatDuration(getMean(rates, "end_to_end_seconds")), "",
    [createElement("span", "note", "Commit, mean"), createElement("strong", "", formatDuration(getMean(rates, "commit_seconds")))],
  );
  latency.classList.add("plain");
  updateChildren(
    getElement("tiles"),
    createRateTile("input", "Input"),
    createRateTile("output", "Output"),
    createTile("lag", "Lag", formatAmount(lag), describeLagTrend(summary), createChart(history, "group_lag", formatAmount)),
    createTile(
      "rejected", "Rejected", formatAmount(getCount("rejected_records")),
      `and ${formatAmount(getCount("late_records"))} late`, createChart(history, "rejected_rate", formatRate),
    ),
    latency,
  );
}
