import shutil

import pytest

from benchmarks import report
from benchmarks.harness.process import REPOSITORY_ROOT
from benchmarks.harness.results import Results
from benchmarks.harness.rounds import plan_trials
from benchmarks.harness.systems import SYSTEMS
from benchmarks.harness.workloads import WORKLOADS


def create_trial(workload, system, settings, round_number=1, **measurements):
    identity = {"workload": workload, "system": system, "settings": settings}
    return identity | {"round": round_number, "peak_mib": 300} | measurements


def find_row(markdown, workload, label):
    return next(line for line in markdown.splitlines() if f"| `{workload}` | {label} |" in line)


def test_the_table_has_the_median_of_the_best_settings_and_names_failures():
    trials = [
        create_trial("count", "pystreams", "defaults", rate=150_000),
        create_trial("count", "java", "defaults", rate=50_000),
        *(create_trial("count", "java", "tuned", rate=rate) for rate in (90_000, 200_000, 100_000)),
        create_trial("count", "quix", "tuned", error="InvalidOutputError: 1 missing records"),
    ]
    markdown = report.format_results(Results(1000, trials=trials))
    assert "under 256 MiB: **missed**" in find_row(markdown, "count", "pystreams")
    java_row = find_row(markdown, "count", "Kafka Streams")
    assert "| 100.0k/s | 300 | 1.50x | 4x: **missed** |" in java_row
    assert "1 missing records" in find_row(markdown, "count", "Quix Streams")
    assert "`count` (Kafka Streams)" in markdown.splitlines()[0]


def test_lower_latency_and_complete_correctness_meet_their_targets():
    counts = {"validated_count": 10}
    trials = [
        create_trial("count-latency", "pystreams", "defaults", p99_ms=50),
        create_trial("count-latency", "java", "defaults", p99_ms=200),
        create_trial("backlog", "pystreams", "defaults", correct_count=10, **counts),
        create_trial("rekeyed-join-faults", "pystreams", "defaults", correct_count=9, **counts),
    ]
    markdown = report.format_results(Results(1000, trials=trials))
    assert "| 4.00x | 2x: met |" in find_row(markdown, "count-latency", "Kafka Streams")
    assert "all: met" in find_row(markdown, "backlog", "pystreams")
    assert "all: **missed**" in find_row(markdown, "rekeyed-join-faults", "pystreams")


def test_a_resumed_run_completes_a_round_first_and_keeps_the_best_settings(tmp_path):
    saved_trials = [create_trial("count", "java", "tuned", rate=1)]
    Results(1000, trials=saved_trials).save(tmp_path / "results.json")
    results, order = Results.load(tmp_path / "results.json"), []
    workloads = [WORKLOADS[name] for name in ("count", "count-large", "sliding")]
    for planned in plan_trials(results, workloads, [SYSTEMS["java"], SYSTEMS["flink"]], 2):
        name, settings, round_number = planned.workload.name, planned.settings, planned.round_number
        results.trials.append(create_trial(name, "java", settings, round_number, rate=2))
        order.append(f"{round_number} {name} {settings}")
    assert order == [
        "1 count defaults",
        "1 count-large tuned",
        "1 count-large defaults",
        "1 sliding tuned",
        "2 count defaults",
        "2 count-large tuned",
        "2 sliding tuned",
    ]


@pytest.mark.parametrize("page", ["README.md", "docs/benchmarks.md"])
def test_publishing_replaces_only_the_results_block(page, tmp_path):
    path = tmp_path / "page.md"
    shutil.copy(REPOSITORY_ROOT / page, path)
    original = path.read_text()
    report.replace_results_block(path, "| new |")
    prefix, suffix = path.read_text().split("\n| new |\n\n")
    assert prefix.endswith("<!-- results -->\n") and original.startswith(prefix)
    assert suffix.startswith("<!-- /results -->") and original.endswith(suffix)
