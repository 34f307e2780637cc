"""A figure counts only if its output is valid, so validation must reject every kind of fault."""

import json
from functools import cache

import pyarrow as pa
import pytest

from benchmarks.apps.pystreams_topologies import TOPOLOGIES
from benchmarks.harness import datasets, models
from benchmarks.harness.datasets import PARTITION_COUNT, KeySpace
from benchmarks.harness.validation import (
    Coverage,
    InvalidOutputError,
    count_backlog_orders,
    validate_output,
)
from benchmarks.harness.workloads import Workload
from pystreams import StreamsBuilder, serdes
from pystreams.testing import TopologyTestDriver

ORDER_COUNT, WINDOW_MS = 400, 50
KEYS = KeySpace("test", user_count=30, item_count=10, skew=2)
JSON_TOPOLOGIES = [name for name in models.MODELS if name not in ("avro", "restore")]


def get_inputs(topology):
    inputs = Workload(topology, topology, keys=KEYS).get_inputs(ORDER_COUNT)
    if "payments" in inputs:  # 10 ms after their orders, so that they are within WINDOW_MS
        payments = inputs["payments"]

        def generate():
            keys, timestamps, values = payments.generate()
            return keys, timestamps - 990, values

        inputs["payments"] = datasets.DataSet("payments", payments.record_count, generate)
    return inputs


@cache
def run_topology(topology, max_offset=ORDER_COUNT):
    """Return each output partition's records, for the orders below `max_offset`."""
    inputs, builder = get_inputs(topology), StreamsBuilder()
    job = {role: role for role in inputs} | {"output": "output", "window_ms": WINDOW_MS}
    TOPOLOGIES[topology](builder, job)
    rows = [
        (row["event_time"], role == "orders", role, row)
        for role, dataset in inputs.items()
        for row in dataset.table.to_pylist()
        if role != "orders" or row["record_offset"] < max_offset
    ]
    with TopologyTestDriver(builder.build(), partitions=PARTITION_COUNT) as driver:
        for timestamp, _, role, row in sorted(rows, key=lambda entry: entry[:2]):
            driver.input(role).pipe(row["key"], row["value"], timestamp=timestamp)
        output = driver.output("output", key_serde=serdes.Bytes(), value_serde=serdes.Bytes())
        records = output.read()
    return [
        [(record.key, record.value) for record in records if record.partition == partition]
        for partition in range(PARTITION_COUNT)
    ]


def convert_to_output(partitions):
    return [([key for key, _ in each], [value for _, value in each]) for each in partitions]


def validate(topology, inject_fault=list, max_offset=ORDER_COUNT, **options):
    partitions = list(run_topology(topology, max_offset))
    index = max(range(PARTITION_COUNT), key=lambda index: len(partitions[index]))
    partitions[index] = inject_fault(partitions[index])
    output = convert_to_output(partitions)
    return validate_output(topology, get_inputs(topology), output, WINDOW_MS, **options)


def increment_value(data):
    value = json.loads(data)
    if isinstance(value, int):
        return b"%d" % (value + 1)
    field = "qty" if "qty" in value else "total"
    return json.dumps({**value, field: value[field] + 1}).encode()


def replace_last_value(convert):
    return lambda records: [*records[:-1], (records[-1][0], convert(records[-1][1]))]


FAULTS = {
    "first missing": lambda records: records[1:],
    "last missing": lambda records: records[:-1],
    "partition missing": lambda records: [],
    "duplicate": lambda records: [records[0], *records],
    "one duplicated, one missing": lambda records: [records[0], *records[:-1]],
    "wrong key": lambda records: [(b"other", records[0][1]), *records[1:]],
    "wrong value": replace_last_value(increment_value),
    "extra field": replace_last_value(lambda value: value[:-1] + b',"extra":1}'),
    "malformed value": replace_last_value(lambda value: b"{"),
    "tombstone": replace_last_value(lambda value: None),
}


@pytest.mark.parametrize("topology", JSON_TOPOLOGIES)
def test_the_output_of_pystreams_is_valid(topology):
    assert validate(topology)["validated_count"] == sum(map(len, run_topology(topology))) > 50


@pytest.mark.parametrize("topology", JSON_TOPOLOGIES)
def test_faulty_output_is_rejected(topology):
    for name, inject_fault in FAULTS.items():
        with pytest.raises(InvalidOutputError):
            validate(topology, inject_fault)
            pytest.fail(f"accepted: {name}")


@pytest.mark.parametrize("topology", ["transform", "enrich", "stream-join", "count", "profile"])
def test_reordered_output_is_rejected(topology):
    with pytest.raises(InvalidOutputError, match=r"out of order|has count"):
        validate(topology, lambda records: records[::-1])


@pytest.mark.parametrize("topology", ["transform", "window", "sessions", "profile"])
def test_a_stopped_system_must_match_its_committed_offsets(topology):
    def create_coverage(offset):
        offsets = {"orders": [offset] * PARTITION_COUNT}
        return Coverage(offsets, offsets)

    assert validate(topology, max_offset=40, coverage=create_coverage(40))["validated_count"] > 0
    with pytest.raises(InvalidOutputError, match="missing"):
        validate(topology, max_offset=40, coverage=create_coverage(70))
    with pytest.raises(InvalidOutputError, match="unexpected"):
        validate(topology, max_offset=40, coverage=create_coverage(10))


def test_an_emit_delay_excuses_only_recent_windows():
    coverage = Coverage({}, {}, emit_delay_ms=2 * WINDOW_MS)
    assert validate("window", lambda records: records[:-1], coverage=coverage)
    with pytest.raises(InvalidOutputError, match="missing"):
        validate("window", lambda records: records[1:], coverage=coverage)


def test_a_join_to_an_outdated_row_is_counted_as_incorrect():
    initial_rows = {
        row["key"].encode(): row["value"]
        for row in get_inputs("rekeyed-join")["prices"].table[: KEYS.item_count].to_pylist()
    }

    def join_last_to_initial_row(records):
        key, value = records[-1]
        return [*records[:-1], (key, json.dumps(json.loads(value) | initial_rows[key]).encode())]

    assert validate("rekeyed-join")["correct_count"] == ORDER_COUNT
    assert validate("rekeyed-join", join_last_to_initial_row)["correct_count"] == ORDER_COUNT - 1


def test_avro_output_is_decoded_and_compared():
    def encode_partition(records):
        values = pa.array([json.loads(value) for _, value in records])
        return [key for key, _ in records], datasets.encode_avro(values, "priced_order", 2)

    inputs, output = get_inputs("transform"), list(map(encode_partition, run_topology("transform")))
    assert validate_output("avro", inputs, output) == validate("transform")
    values = output[0][1]
    for value in [values[0][:-1] + b"\0", b"\1" + values[0][1:], values[0] + b"\0", b""]:
        values[0] = value
        with pytest.raises(InvalidOutputError):
            validate_output("avro", inputs, output)


def test_a_restored_table_must_return_every_probed_value():
    probes = datasets.get_random_keys(2)
    keys = [key.encode() for key in probes.table["key"].to_pylist()]

    def validate_values(values):
        output = [(keys[: len(values)], values), *[([], [])] * (PARTITION_COUNT - 1)]
        return validate_output("restore", {"probes": probes}, output)

    assert validate_values([b"0", b"1"]) == {"validated_count": 2}
    for values in [[], [b"0"], [b"0", b"2"]]:
        with pytest.raises(InvalidOutputError):
            validate_values(values)


def test_backlog_sums_the_last_counts_and_rejects_one_that_is_too_high():
    inputs, partitions = get_inputs("backlog"), run_topology("backlog")
    assert count_backlog_orders(inputs, convert_to_output(partitions), WINDOW_MS) == ORDER_COUNT
    faulty = [replace_last_value(increment_value)(each) if each else each for each in partitions]
    with pytest.raises(InvalidOutputError):
        count_backlog_orders(inputs, convert_to_output(faulty), WINDOW_MS)
