// Polls /status, which has every instance's status and their totals, and shows it.

import { openBrowser, showSizes } from "./browser.js";
import { showTiles } from "./charts.js";
import {
  createElement, createRow, fetchText, formatAmount, formatDuration, formatRate, formatShare,
  getElement, saveToken, sum, sumLag, sumValues, updateChildren,
} from "./common.js";
import { loadTopology, resetZoom, revealNode, showTopology } from "./topology.js";

const POLL_INTERVAL_MS = 1000;
const MIN_LISTED_SHARE = 0.005;
const WARNING_KINDS = { rejected_records: "rejected", late_records: "late", stray_keys: "stray keys" };

let topologyId = null;
let lastUpdate = null;

const getState = (status) => (status.paused && status.state === "running" ? "paused" : status.state);
const getName = ({ url }, index) => url ?? (index ? "An instance without a URL" : "This instance");

function createNodeLink(name) {
  const button = createElement("button", "", name);
  button.dataset.reveal = name;
  return button;
}

function showTable(id, rows, emptyText) {
  const body = createElement("tbody", "", ...rows.map((cells) => createRow("td", cells)));
  const content = rows.length ? createElement("table", "", body) : createElement("p", "note", emptyText);
  updateChildren(getElement(id), content);
}

function showProblems(instances) {
  const createProblem = (isMinor, title, text) =>
    createElement("p", isMinor ? "problem minor" : "problem", createElement("b", "", title), " ", text);
  const problems = instances.flatMap((instance, index) => {
    const name = getName(instance, index);
    if (!instance.status) {
      return [createProblem(false, `${name} is unreachable.`, "Lag includes its partitions; rates do not.")];
    }
    const own = instance.status.problems.map(({ kind, seconds, message }) =>
      createProblem(kind === "blocked", `${name}: ${kind} for ${formatDuration(seconds)}.`, message),
    );
    if (instance.topology_id !== topologyId) {
      own.push(createProblem(true, `${name} runs another topology.`, "The diagram shows this instance's."));
    }
    return own;
  });
  updateChildren(getElement("problems"), ...problems);
}

function showTime({ summary, sink_sources }, workerSeconds) {
  const { operator_seconds, runtime_seconds, sink_milliseconds } = summary.rates;
  const { idle = 0, ...activities } = runtime_seconds;
  const entries = [
    ...Object.entries(operator_seconds).map(([name, seconds]) => [createNodeLink(name), seconds]),
    ...Object.entries(activities).map(([name, seconds]) => [`runtime: ${name}`, seconds]),
  ];
  // A sink has one thread for each partition.
  const sinkShares = Object.entries(sink_milliseconds).map(([name, milliseconds]) => [
    createElement("span", "", createNodeLink(name), ", on its own threads"),
    Math.min(milliseconds / 1000 / summary.inputs.filter(({ source }) => source === sink_sources[name]).length, 1),
  ]);
  const rows = [...entries.map(([name, seconds]) => [name, seconds / workerSeconds]), ...sinkShares]
    .filter(([, share]) => share >= MIN_LISTED_SHARE)
    .sort(([, first], [, second]) => second - first)
    .map(([name, share]) => [
      ["name", name],
      ["bar", Object.assign(createElement("progress"), { value: share })],
      ["number", formatShare(share)],
    ]);
  showTable("time", rows, "The workers are idle.");
  const busy = workerSeconds ? `workers are ${formatShare(1 - idle / workerSeconds)} busy` : "";
  updateChildren(getElement("busy"), busy);
}

function showWarnings(warnings) {
  const rows = warnings.map(({ counter, label, count, message, seconds_ago }) => [
    ["name", counter === "stray_keys" ? label : createNodeLink(label)],
    ["number", `${count.toLocaleString("en")} ${WARNING_KINDS[counter] ?? counter}`],
    ["data", message],
    ["number", `${formatDuration(Math.max(Math.round(seconds_ago), 1))} ago`],
  ]);
  showTable("warnings", rows, "None.");
}

function showHolds(holds) {
  // Each worker with a task behind the repartition reports the same hold.
  const byCause = Map.groupBy(holds, (hold) => `${hold.source} ${hold.topic} ${hold.partition} ${hold.reason}`);
  const rows = [...byCause.values()].map((reports) => {
    const [{ source, topic, partition, owner, explanation }] = reports;
    return [
      ["name", createNodeLink(source)],
      ["", `Held by ${topic} partition ${partition}${owner ? ` on ${owner}` : ""}: ${explanation}.`],
      ["number", formatDuration(Math.max(...reports.map(({ seconds }) => seconds)))],
    ];
  });
  showTable("watermarks", rows, "Nothing holds a watermark.");
}

// Counters are added up. A gauge has one value for each worker, since a sum may be meaningless.
function showUserMetrics(instances) {
  const samples = instances.flatMap((instance) => instance.user_metrics ?? []);
  const bySeries = Map.groupBy(samples, ({ name, labels }) =>
    [name, ...Object.entries(labels).map((pair) => pair.join("="))].join(" "),
  );
  const rows = [...bySeries].map(([series, parts]) => {
    const values = parts.map(({ value }) => value);
    const shown = parts[0].kind === "counter" ? [sum(values)] : values;
    return [
      ["data", series],
      ["note", parts[0].description],
      ["number", shown.map((value) => value.toLocaleString("en")).join(" · ")],
    ];
  });
  getElement("user-metrics-card").hidden = !rows.length;
  showTable("user-metrics", rows, "");
}

function createTaskChip({ sub_topology, partition, role, inputs }) {
  const lag = role === "standby" ? "" : `lag ${formatAmount(sumLag(inputs))}`;
  const detail = [role === "running" ? "" : role, lag].filter(Boolean).join(", ");
  const chip = createElement("li", role, createElement("b", "", `${sub_topology}_${partition}`), ` ${detail}`);
  chip.title = inputs
    .map((input) => `${input.topic} partition ${input.partition}, at offset ${input.position ?? "unknown"}`)
    .join("\n");
  return chip;
}

function createRestoreBars(status) {
  return status.restores
    .filter((restore) => restore.remaining)
    .map(({ store, partition, done, remaining }) => {
      const bar = Object.assign(createElement("progress"), { max: done + remaining, value: done });
      return createElement("label", "note restore", bar, `${store}/${partition}: ${formatAmount(remaining)} to go`);
    });
}

function createInstanceCard(instance, index) {
  const { status, error } = instance;
  const state = status ? getState(status) : "unreachable";
  const name = createElement("b", "", getName(instance, index));
  const heading = createElement("div", "heading", name, createElement("span", `badge ${state}`, state));
  if (!status) return createElement("article", "", heading, createElement("p", "error-message", error));
  const lag = sumLag(status.tasks.flatMap((task) => task.inputs));
  const seconds = sumValues(status.rates.operator_seconds) + sumValues(status.rates.runtime_seconds);
  const busy = seconds ? ` · ${formatShare(1 - (status.rates.runtime_seconds.idle ?? 0) / seconds)} busy` : "";
  const figures = `${formatRate(sumValues(status.rates.input))} · lag ${formatAmount(lag)}${busy}`;
  heading.append(createElement("span", "note", figures));
  const tasks = createElement("ul", "", ...status.tasks.map(createTaskChip));
  return createElement("article", "", heading, tasks, ...createRestoreBars(status));
}

function showState(state) {
  getElement("state").className = `badge ${state}`;
  getElement("state").textContent = state;
}

function showReport(report) {
  const { application, summary, instances } = report;
  const statuses = instances.map((instance) => instance.status).filter(Boolean);
  const holds = statuses.flatMap((status) => status.watermark_holds);
  const workerSeconds = sumValues(summary.rates.operator_seconds) + sumValues(summary.rates.runtime_seconds);
  const { paused } = statuses[0];
  document.title = `${application} · pystreams`;
  updateChildren(getElement("application"), application);
  showState(summary.state);
  Object.assign(getElement("pause"), {
    hidden: false,
    textContent: `${paused ? "Resume" : "Pause"} this instance`,
    onclick: () => fetchText(paused ? "resume" : "pause", "POST").catch(showError),
  });
  showProblems(instances);
  showTiles(summary);
  showTopology(report, holds, workerSeconds);
  showTime(report, workerSeconds);
  showWarnings(summary.warnings);
  showHolds(holds);
  showUserMetrics(instances);
  updateChildren(getElement("instances"), ...instances.map(createInstanceCard));
  showSizes(statuses.flatMap((status) => status.stores));
}

function showError(error) {
  const since = lastUpdate ? `. The figures are from ${lastUpdate.toLocaleTimeString()}` : "";
  getElement("error-message").textContent = (error.code ? error.message : "This instance does not answer") + since;
  showState("unreachable");
  document.body.classList.add("outdated");
}

async function refresh() {
  const report = JSON.parse(await fetchText("status"));
  if (report.instances[0].topology_id !== topologyId) {
    await Promise.all([loadTopology(), openBrowser()]);
    topologyId = report.instances[0].topology_id;
    document.querySelector("main").hidden = false;
    resetZoom();
  }
  showReport(report);
  lastUpdate = new Date();
  getElement("error-message").textContent = "";
  document.body.classList.remove("outdated");
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    if (error.code === "token_required") {
      showState("");
      document.querySelector("main").hidden = true;
      topologyId = null;
      getElement("login").hidden = false;
      getElement("error-message").textContent = getElement("token").value && "That is not the token";
      getElement("token").select();
      return;
    }
    showError(error);
  }
  setTimeout(poll, POLL_INTERVAL_MS);
}

getElement("login").onsubmit = (event) => {
  event.preventDefault();
  saveToken(getElement("token").value);
  getElement("login").hidden = true;
  poll();
};
document.addEventListener("click", ({ target }) => {
  if (target.dataset?.reveal) revealNode(target.dataset.reveal);
});
poll();
