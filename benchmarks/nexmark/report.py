"""Formats Nexmark results as Markdown."""

from statistics import geometric_mean

from benchmarks.harness.results import Results, TrialResult
from benchmarks.nexmark.catalog import QUERIES
from benchmarks.report import format_table

TARGET_RATIO = 2
_COLUMNS = ["Query", "Computes", "pystreams", "Flink SQL", "Ratio", "With `suppress`"]
_COLUMNS += ["Records written: pystreams, with `suppress`, Flink", "Peak MiB", "Flink's state"]


def format_trial(trial: TrialResult) -> str:
    heading = "{workload} {system} ({settings}, {trial_seconds:.0f} s)".format(**trial)
    if "error" in trial:
        return f"{heading}: FAILED: {trial['error']}"
    cpu_microseconds = trial["cpu_seconds"] / trial["record_count"] * 1e6
    return (
        f"{heading}: {trial['rate'] / 1000:,.1f}k/s for {trial['app_seconds']:.1f} s, "
        f"{cpu_microseconds:.1f} µs of CPU per record, {trial['output_count']:,} records written, "
        f"{trial['row_count']:,} final rows"
    )


def format_results(results: Results) -> str:
    from benchmarks.nexmark import queries

    rows, ratios, suppressed_ratios = [], {}, {}
    for name in QUERIES:
        own, suppressed = (
            _find_best(results, name, "pystreams", s) for s in ("defaults", "suppress")
        )
        flink = _find_best(results, name, "flink")
        if own and flink:
            ratios[name] = own["rate"] / flink["rate"]
            suppressed_ratios[name] = (suppressed or own)["rate"] / flink["rate"]
        backends = {t["settings"] for t in results.select_trials(name, "flink") if "rate" in t}
        rows.append(
            [
                name,
                getattr(queries, name).__doc__,
                *(f"{each['rate'] / 1000:,.0f}" if each else "" for each in (own, flink)),
                _format_ratio(ratios.get(name)),
                _format_ratio(suppressed and suppressed_ratios.get(name)),
                ", ".join(f"{t['output_count']:,}" for t in (own, suppressed, flink) if t),
                f"{own['peak_mib']:.0f}" if own else "",
                _describe_backend(flink, backends) if flink and QUERIES[name].is_stateful else "",
            ]
        )
    sections = [_summarize("", ratios)]
    if any(trial["settings"] == "suppress" for trial in results.trials):
        sections.append(_summarize(", with `suppress`", suppressed_ratios))
    if failures := [t for t in results.trials if "error" in t]:
        names = (f"{t['workload']} ({t['system']}, {t['settings']})" for t in failures)
        sections.append(f"**Failed trials:** {', '.join(names)}.")
    facts = {"Events": f"{results.order_count:,}"} | results.environment
    sections.append("\n".join(f"- {name}: {value}" for name, value in facts.items()))
    sections += ["Rates are thousands of input records a second.", format_table(_COLUMNS, rows)]
    return "\n\n".join(filter(None, sections))


def _find_best(
    results: Results, query: str, system: str, settings: str | None = None
) -> TrialResult | None:
    trials = results.select_trials(query, system)
    valid_trials = (t for t in trials if "rate" in t and settings in (None, t["settings"]))
    return max(valid_trials, key=lambda trial: trial["rate"], default=None)


def _format_ratio(ratio: float | None) -> str:
    if not ratio:
        return ""
    return f"{ratio:.2f}x" if ratio >= 1 else f"**{ratio:.2f}x**"


def _describe_backend(trial: TrialResult, tried_backends: set[str]) -> str:
    return trial["settings"] + ("" if len(tried_backends) > 1 else " (the only one run)")


def _summarize(qualifier: str, ratios: dict[str, float]) -> str:
    if not ratios:
        return ""
    mean, slower = geometric_mean(ratios.values()), [n for n, r in ratios.items() if r < 1]
    slower_names = "all" if len(slower) == len(ratios) else ", ".join(slower) or "none"
    is_met = mean >= TARGET_RATIO and not slower and len(ratios) == len(QUERIES)
    return (
        f"**Geometric mean{qualifier}: {mean:.2f}x Flink**, over {len(ratios)} of {len(QUERIES)} "
        f"queries. Slower than Flink: {slower_names}. The target of {TARGET_RATIO}x "
        f"with no query slower is {'met' if is_met else '**missed**'}."
    )
