"""Formats results as Markdown, and publishes them in the docs and the README."""

import re
from pathlib import Path

from benchmarks.harness.rates import MIN_SAMPLE_COUNT
from benchmarks.harness.results import Results, TrialResult
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.workloads import MEMORY_TARGET_MIB, WORKLOAD_GROUPS, WORKLOADS, Workload

_GROUP_TITLES = {
    "operators": "Operators",
    "latency": "Latency at p99",
    "large-state": "Large state and a lagging partition",
}
_HEADLINE_WORKLOADS = {
    "transform": "Filter and map",
    "count": "Count through a repartition",
    "enrich": "Join to a table",
    "window": "Tumbling windows",
    "sessions": "Session windows",
    "rekeyed-join": "Re-key, then join to a changing table",
    "avro": "Filter and map in Avro",
}
_RESULTS_BLOCK = re.compile(r"(?<=<!-- results -->\n).*?(?=<!-- /results -->)", re.DOTALL)


def format_trial(trial: TrialResult) -> str:
    """Return one line for the progress log."""
    heading = "round {round} {workload} {system} ({settings}, {trial_seconds:.0f} s)".format(
        **trial
    )
    if "error" in trial:
        return f"{heading}: FAILED: {trial['error']}"
    figures = [
        _format_value(metric, trial[metric]) for metric in ("rate", "p99_ms") if metric in trial
    ]
    if "peak_mib" in trial:
        figures.append(f"{trial['peak_mib']:.0f} MiB")
    if "cpu_utilization" in trial:
        figures.append(f"{trial['cpu_utilization']:.0%} CPU for {trial['app_seconds']:.0f} s")
    if trial.get("compiler_utilization"):
        figures.append(f"JIT {trial['compiler_utilization']:.0%} at the end")
    if "correct_count" in trial:
        figures.append(f"{trial['correct_count']:,} of {trial['validated_count']:,} correct")
    return f"{heading}: {', '.join(figures)}"


def format_results(results: Results) -> str:
    sections, missed_targets = [], []
    columns = ["Workload", "System", "Median", "Peak MiB", "pystreams is", "Target", "Notes"]
    for group, title in _GROUP_TITLES.items():
        rows = [
            _create_timed_row(results, workload, system)
            for workload in WORKLOAD_GROUPS[group]
            for system in SYSTEMS
            if results.select_trials(workload.name, system)
        ]
        sections += [f"### {title}", format_table(columns, rows)] if rows else []
        missed_targets += [f"{row[0]} ({row[1]})" for row in rows if "missed" in row[5]]
    if rows := _create_correctness_rows(results):
        columns = ["Workload", "System", "Correct", "Of", "Target"]
        sections += ["### Correct results from a backlog", format_table(columns, rows)]
        missed_targets += [f"{row[0]} (correctness)" for row in rows if "missed" in row[4]]
    summary = []
    if missed_targets:
        summary.append(f"**Missed targets:** {', '.join(missed_targets)}.")
    if failures := dict.fromkeys(f"`{t['workload']}`" for t in results.trials if "error" in t):
        summary.append(f"**Failed trials:** {', '.join(failures)}.")
    facts = {"Orders": f"{results.order_count:,}"} | results.environment
    fact_list = "\n".join(f"- {name}: {value}" for name, value in facts.items())
    return "\n\n".join([*summary, fact_list, *sections])


def format_headline(results: Results) -> str:
    rows = []
    for workload, description in _HEADLINE_WORKLOADS.items():
        rates = [results.compute_median(workload, system, "rate") for system in SYSTEMS]
        if rates[0]:
            rows.append([description, *(f"{round(r, -3):,.0f}" if r else "" for r in rates)])
    return format_table(["Workload", *(system.label for system in SYSTEMS.values())], rows)


def replace_results_block(path: Path, markdown: str) -> None:
    text, block_count = _RESULTS_BLOCK.subn(lambda _: f"\n{markdown}\n\n", path.read_text())
    if block_count != 1:
        raise ValueError(f"{path} must have one block from <!-- results --> to <!-- /results -->")
    path.write_text(text)


def format_table(columns: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


def _format_value(metric: str, value: float) -> str:
    return f"{value / 1000:,.1f}k/s" if metric == "rate" else f"{value:,.0f} ms"


def _format_verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def _create_timed_row(results: Results, workload: Workload, system: str) -> list[str]:
    heading = [f"`{workload.name}`", SYSTEMS[system].label]
    errors = [t["error"] for t in results.select_trials(workload.name, system) if "error" in t]
    notes = [f"**{len(errors)} failed**: {e.splitlines()[0].replace('|', '/')}" for e in errors[:1]]
    if not (trials := results.select_best_trials(workload.name, system)):
        return [*heading, "", "", "", "", *notes]
    metric = "p99_ms" if workload.measurement == "latency" else "rate"
    median = results.compute_median(workload.name, system, metric)
    peak_mib = max(trial["peak_mib"] for trial in trials)
    ratio_text = verdict = ""
    if system == "pystreams":
        verdict = _format_verdict(f"under {MEMORY_TARGET_MIB} MiB", peak_mib < MEMORY_TARGET_MIB)
    elif own_median := results.compute_median(workload.name, "pystreams", metric):
        ratio = own_median / median if metric == "rate" else median / own_median
        target = workload.targets[system]
        ratio_text, verdict = f"{ratio:.2f}x", _format_verdict(f"{target}x", ratio >= target)
    notes += _create_notes(results, trials, metric)
    figures = [_format_value(metric, median), f"{peak_mib:.0f}", ratio_text, verdict]
    return [*heading, *figures, "; ".join(notes)]


def _create_notes(results: Results, trials: list[TrialResult], metric: str) -> list[str]:
    workload, system = trials[0]["workload"], trials[0]["system"]
    values = sorted(trial[metric] for trial in trials)
    spread = f"{_format_value(metric, values[0])} to {_format_value(metric, values[-1])}"
    notes = [f"{len(trials)} runs, {spread}" if len(trials) > 1 else "1 run"]
    if len(SYSTEMS[system].settings) > 1:
        notes.append(trials[0]["settings"])
    if (fraction := results.compute_median(workload, system, "completed_fraction") or 1) < 1:
        notes.append(f"stopped at {fraction:.0%}")
    if any(trial.get("commit_count", MIN_SAMPLE_COUNT) < MIN_SAMPLE_COUNT for trial in trials):
        notes.append("too few commits for a steady rate")
    if (results.compute_median(workload, system, "compiler_utilization") or 0) > 0.5:
        notes.append("JIT still compiling")
    # A first stage that runs far ahead has done part of the work during the warm-up.
    rate = results.compute_median(workload, system, "both_stages_rate")
    if rate and abs(rate / results.compute_median(workload, system, "rate") - 1) > 0.1:
        notes.append(f"{_format_value('rate', rate)} over both stages")
    return notes


def _create_correctness_rows(results: Results) -> list[list[str]]:
    rows = []
    for name, workload in WORKLOADS.items():
        for system in SYSTEMS:
            trials = [t for t in results.select_best_trials(name, system) if "correct_count" in t]
            if trials and workload.measurement != "latency":
                worst = min(trials, key=lambda t: t["correct_count"] / t["validated_count"])
                correct_count, total_count = worst["correct_count"], worst["validated_count"]
                verdict = _format_verdict("all", correct_count == total_count)
                counts = [f"{correct_count:,}", f"{total_count:,}"]
                verdict = verdict if system == "pystreams" else ""
                rows.append([f"`{name}`", SYSTEMS[system].label, *counts, verdict])
    return rows
