"""The Nexmark queries on the test driver, against DuckDB."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from benchmarks.harness.datasets import PARTITION_COUNT
from benchmarks.harness.results import Results
from benchmarks.harness.validation import InvalidOutputError
from benchmarks.nexmark.app import build_topology
from benchmarks.nexmark.catalog import QUERIES
from benchmarks.nexmark.generator import Events
from benchmarks.nexmark.pystreams_runner import create_key_decoder
from benchmarks.nexmark.report import format_results
from benchmarks.nexmark.validation import validate_files, validate_records
from pystreams.serdes import Bytes
from pystreams.testing import TopologyTestDriver

EVENTS = Events(4000, events_per_second=60)
RAW_SERDES = {"key_serde": Bytes(), "value_serde": Bytes()}


def run_query(query, archive_directory, settings="defaults"):
    """Return the output and its key decoder. The driver restarts halfway through the input."""
    job = {"query": query.name, "settings": settings, "output_topic": "out"}
    job |= {"topics": {role: role for role in query.roles}, "archive_directory": archive_directory}
    topology, records = build_topology(job), []
    for role in query.roles:
        table = EVENTS.datasets[role].table
        times, keys = table["event_time"].to_pylist(), table["key"].to_pylist()
        values = EVENTS.datasets[role].encode(table["value"])
        records += zip(times, [role] * len(times), keys, values, strict=True)
    records.sort(key=lambda record: record[0])
    middle = len(records) - len(records) // 8 if "side_input" in query.roles else len(records) // 2
    idle_timeout = timedelta(seconds=1) if settings == "suppress" else None
    with TopologyTestDriver(
        topology, partitions=PARTITION_COUNT, idle_timeout=idle_timeout
    ) as driver:
        inputs = {role: driver.input(role, **RAW_SERDES) for role in query.roles}
        for part in (records[:middle], records[middle:]):
            driver.restart()
            with driver.backlog():
                for timestamp, role, key, value in part:
                    inputs[role].pipe(key, value, timestamp=timestamp)
        driver.advance_wall_clock(timedelta(seconds=20))
    output = [] if query.writes_files else driver.output("out", **RAW_SERDES).read()
    columns = [record.key for record in output], [record.value for record in output]
    return [columns], create_key_decoder(query, topology)


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, "defaults") for name in QUERIES), ("q17", "suppress")]
)
def test_final_results_equal_those_of_duckdb(name, settings, tmp_path):
    query = QUERIES[name]
    output, decode_key = run_query(query, str(tmp_path), settings)
    if query.writes_files:
        assert validate_files(query, EVENTS, tmp_path) == EVENTS.datasets["bid"].record_count
    else:
        assert validate_records(query, EVENTS, output, decode_key) > 0


def test_validation_finds_missing_repeated_and_wrong_rows():
    query = QUERIES["q2"]
    [(keys, values)], decode_key = run_query(query, "")
    wrong_value = values[0].replace(b'"price":', b'"price":1')
    for changed_values, message in [
        (values[1:], "1 rows are missing"),
        ([values[0], *values], "1 rows are wrong or repeated"),
        ([wrong_value, *values[1:]], "1 rows are wrong or repeated"),
    ]:
        with pytest.raises(InvalidOutputError, match=message):
            validate_records(query, EVENTS, [(keys, changed_values)], decode_key)


def test_validation_reads_csv_files_in_the_layout_of_flink(tmp_path):
    lines_by_directory = defaultdict(list)
    for bid in EVENTS.datasets["bid"].table["value"].to_pylist():
        directory = f"{datetime.fromtimestamp(bid['date_time'] // 1000, UTC):dt=%Y%m%d/hm=%H%M}"
        lines_by_directory[directory].append(
            "{auction},{bidder},{price},{date_time},{extra}\n".format(**bid)
        )
    for directory, lines in lines_by_directory.items():
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "part-0").write_text("".join(lines))
        (tmp_path / directory / ".part-1.inprogress").write_text(lines[0])
    assert validate_files(QUERIES["q10"], EVENTS, tmp_path) == EVENTS.datasets["bid"].record_count


def test_the_generator_has_the_defined_proportions():
    datasets = Events(50_000).datasets
    assert [len(datasets[role].table) for role in ("person", "auction", "bid")] == [
        1000,
        3000,
        46_000,
    ]
    bids = datasets["bid"].table["value"].combine_chunks()
    assert np.mean(bids.field("auction").to_numpy() % 100 == 0) == pytest.approx(0.505, abs=0.02)
    assert np.mean(bids.field("bidder").to_numpy() % 100 == 1) == pytest.approx(0.753, abs=0.02)
    assert np.mean(np.log10(bids.field("price").to_numpy())) == pytest.approx(5, abs=0.05)
    assert np.ptp(bids.field("date_time").to_numpy()) == 4999


def test_the_report_uses_the_better_flink_settings_and_names_losses():
    rates = [
        ("q0", "pystreams", "defaults", 8000),
        ("q0", "flink", "heap", 1000),
        ("q4", "pystreams", "defaults", 1000),
        ("q4", "pystreams", "suppress", 4000),
        ("q4", "flink", "heap", 1000),
        ("q4", "flink", "rocksdb", 2000),
    ]
    names, figures = ("workload", "system", "settings", "rate"), {"output_count": 1, "peak_mib": 1}
    trials = [dict(zip(names, each, strict=True)) | figures for each in rates]
    report = format_results(Results(1000, trials=trials))
    assert "mean: 2.00x Flink**, over 2 of 23 queries. Slower than Flink: q4." in report
    assert "`suppress`: 4.00x Flink**, over 2 of 23 queries. Slower than Flink: none." in report
    assert "is met" not in report
