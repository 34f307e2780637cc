"""Draws the operators' rates as a bar chart."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness.results import Results
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.workloads import WORKLOAD_GROUPS

_COLORS = {"pystreams": "#2563c9", "java": "#d9822b", "flink": "#8fb996", "quix": "#5f6b7a"}


def draw_chart(results: Results, path: Path) -> None:
    figure = Figure(figsize=(8, 9), layout="constrained")
    axes = figure.subplots()
    row_index, tick_positions, legend_bars = 0, {}, {}
    for workload in WORKLOAD_GROUPS["operators"]:
        first_row_index = row_index
        for system, color in _COLORS.items():
            if rate := results.compute_median(workload.name, system, "rate"):
                bar = axes.barh(row_index, rate / 1000, 0.9, color=color)
                axes.bar_label(bar, [f"{rate / 1000:,.0f}"], padding=3, fontsize=8)
                legend_bars[SYSTEMS[system].label] = bar
                row_index += 1
        if row_index > first_row_index:
            tick_positions[workload.name] = (first_row_index + row_index - 1) / 2
            row_index += 1
    axes.set_yticks(list(tick_positions.values()), list(tick_positions))
    axes.invert_yaxis()
    axes.margins(y=0.01)
    axes.set_xlabel("Thousands of records a second, on one core")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(legend_bars.values(), legend_bars, loc="center right", frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
