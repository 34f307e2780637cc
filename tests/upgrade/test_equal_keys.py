"""Format-1 state whose keys are equal in format 2."""

import json
import shutil
from datetime import timedelta

import pytest

from pystreams import Processor, SessionWindows, StreamsBuilder, TumblingWindows, serdes, stores
from pystreams.errors import UpgradeError
from pystreams.partitioning import resolve_partitioner
from pystreams.runtime.offset_metadata import get_clock_key
from pystreams.state.layout import escape_key, pack_time

PARTITION_COUNT = 5
MINUTE = timedelta(minutes=1)
NOW = 1_700_000_040_000  # the start of a minute
SORTED, UNSORTED = b'{"a":1,"b":2}', b'{"b":2,"a":1}'


def locate(key):
    return resolve_partitioner(None)(key, PARTITION_COUNT)


def build_topology(add_operators):
    """Each input value is the key of the stream that `add_operators` gets."""
    builder = StreamsBuilder()
    keyed = builder.stream("app.in").select_key(lambda _, value: value, key_serde=serdes.Json())
    result = add_operators(builder, keyed.repartition(name="keyed"))
    (result.to_stream() if hasattr(result, "to_stream") else result).to("app.out")
    return builder.build()


def install_format1(cluster, topology, entries):
    """Leave store "store" with these (record key, entry key, entry value), as the release would."""
    cluster.create_topics(dict.fromkeys(("app.in", "app.out"), (PARTITION_COUNT, {})))
    send(cluster, topology, b"0", timestamp=0)
    manifest = json.dumps(cluster.read_manifest() | {"format": 1, "canonical_topics": []}).encode()
    for log in (*cluster.list_logs("app-store-changelog"), cluster.list_logs("app-meta")[0]):
        log.records.clear()
    shutil.rmtree(cluster.directory / "state")
    cluster.produce([("app-meta", 0, b"manifest", manifest, 0, [])])
    cluster.produce(
        ("app-store-changelog", locate(k), key, value, 0, []) for k, key, value in entries
    )


def send(cluster, topology, key, timestamp=NOW):
    """Return the value of the last output, if there is one."""
    cluster.produce([("app.in", 0, None, key, timestamp, [])])
    cluster.run(topology)
    return next((json.loads(record.value) for record in reversed(cluster.read("app.out"))), None)


def build_rows(*rows, prefix=b""):
    return [(k, prefix + k, pack_time(time) + json.dumps(v).encode()) for k, v, time in rows]


def test_spellings_start_in_different_partitions():
    assert locate(SORTED) != locate(UNSORTED)


def test_counts_are_added(memory_cluster):
    topology = build_topology(lambda _, keyed: keyed.group_by_key().count(store="store"))
    install_format1(memory_cluster, topology, build_rows((SORTED, 20, 1), (UNSORTED, 300, 2)))
    assert send(memory_cluster, topology, UNSORTED) == 321
    assert send(memory_cluster, topology, SORTED) == 322


def test_counts_of_one_window_are_added(memory_cluster):
    windows = TumblingWindows(MINUTE, grace=MINUTE)
    topology = build_topology(
        lambda _, k: k.group_by_key().windowed_by(windows).count(store="store")
    )
    earlier, later = (b"\x02" + pack_time(start) for start in (NOW - 60_000, NOW))
    entries = build_rows((SORTED, 20, NOW), (UNSORTED, 300, NOW), prefix=later)
    entries += build_rows((UNSORTED, 4000, NOW - 1), prefix=earlier)
    install_format1(memory_cluster, topology, entries)
    assert send(memory_cluster, topology, SORTED, NOW - 1) == 4001
    assert send(memory_cluster, topology, SORTED) == 321


@pytest.mark.parametrize("prefix", ["pystreams1", "pystreams2"])
def test_unread_record_is_not_late_in_the_partition_that_it_moves_to(memory_cluster, prefix):
    """Format 2's metadata stands for a restart after the last format-1 record."""
    windows = TumblingWindows(MINUTE, grace=timedelta(0))
    topology = build_topology(
        lambda _, keyed: (
            keyed.group_by_key().windowed_by(windows, emit="final").count(store="store")
        )
    )
    rows = build_rows((UNSORTED, 300, NOW), prefix=b"\x02" + pack_time(NOW))
    install_format1(memory_cluster, topology, rows)
    # Only the task that has the open window lags, by one unread record.
    topic, offsets = "app-keyed-repartition", {}
    for number, log in enumerate(memory_cluster.list_logs(topic)):
        time = NOW if number == locate(UNSORTED) else NOW + 600_000
        clocks = {get_clock_key(name): [time, time] for name in ("store", "store/store")}
        metadata = json.dumps({"h": time, "bound": time, "progress": time, "c": clocks})
        offsets[topic, number] = (log.end, f"{prefix}:{metadata}")
    memory_cluster.set_group_offsets(offsets)
    memory_cluster.produce([(topic, locate(UNSORTED), UNSORTED, UNSORTED, NOW + 1, [])])
    assert send(memory_cluster, topology, SORTED, NOW + 700_000) == 301


def look_up_table(_, keyed):
    table = keyed.filter(lambda key, _: False).to_table(store="store")
    return keyed.left_join(table, lambda _, row: [row])


@pytest.mark.parametrize(("times", "expected"), [((1, 2), "unsorted"), ((2, 1), "sorted")])
def test_table_keeps_the_newest_row(memory_cluster, times, expected):
    topology = build_topology(look_up_table)
    rows = build_rows((SORTED, "sorted", times[0]), (UNSORTED, "unsorted", times[1]))
    install_format1(memory_cluster, topology, rows)
    assert send(memory_cluster, topology, SORTED) == [expected]


def count_sessions(_, keyed):
    return (
        keyed.group_by_key().windowed_by(SessionWindows(MINUTE, grace=MINUTE)).count(store="store")
    )


ROWS = build_rows((SORTED, 20, 1), (UNSORTED, 300, 1))
SESSIONS = [
    (key, b"\x02" + escape_key(key) + pack_time(time) * 2, pack_time(time) + b"1")
    for key, time in ((SORTED, NOW), (UNSORTED, NOW + 1))
]


@pytest.mark.parametrize(
    ("add_operators", "entries"),
    [
        pytest.param(look_up_table, ROWS, id="table rows of equal age"),
        pytest.param(
            lambda _, keyed: keyed.group_by_key().reduce(lambda one, _: one, store="store"),
            ROWS,
            id="a reducer",
        ),
        pytest.param(
            lambda _, keyed: (
                keyed.group_by_key().count(store="store").group_by(lambda *_: ("all", 1)).count()
            ),
            ROWS,
            id="a count that is regrouped",
        ),
        pytest.param(count_sessions, SESSIONS, id="sessions"),
    ],
)
def test_other_merges_are_refused_before_any_change(memory_cluster, add_operators, entries):
    def take_snapshot():
        broker = memory_cluster.broker
        logs = {topic: memory_cluster.read(topic) for topic in broker.topics}
        return logs, dict(broker.group("app").offsets)

    topology = build_topology(add_operators)
    install_format1(memory_cluster, topology, entries)
    before = take_snapshot()
    with pytest.raises(UpgradeError, match=r"store 'store'.*Run the previous version") as raised:
        memory_cluster.run(topology)
    assert repr(SORTED) in str(raised.value)
    assert repr(UNSORTED) in str(raised.value)
    assert take_snapshot() == before


class CountingProcessor(Processor):
    def __init__(self, get_store_key):
        self._get_store_key = get_store_key

    def process(self, record):
        store, key = self.context.store("store"), self._get_store_key(record.key)
        store.put(key, count := (store.get(key) or 0) + 1)
        self.context.forward(record.key, count)


@pytest.mark.parametrize(
    ("key_serde", "get_store_key", "store_key", "is_moved"),
    [
        (serdes.Json(), lambda key: key, UNSORTED, True),
        (serdes.Json(), lambda key: {"total": True}, b'{"total":true}', False),
        (serdes.String(), lambda key: "total", b"total", False),
    ],
)
def test_processor_finds_its_rows_whatever_its_keys(
    memory_cluster, key_serde, get_store_key, store_key, is_moved
):
    def add_processor(builder, keyed):
        builder.add_state_store(stores.key_value("store", key_serde=key_serde))
        return keyed.process_values(lambda: CountingProcessor(get_store_key), stores="store")

    topology = build_topology(add_processor)
    install_format1(memory_cluster, topology, [(UNSORTED, store_key, pack_time(1) + b"300")])
    assert [send(memory_cluster, topology, UNSORTED) for _ in range(2)] == [301, 302]
    assert bool(memory_cluster.read_manifest()["canonical_topics"]) == is_moved


def test_canonical_topic_cannot_be_matched_to_a_source_later(memory_cluster):
    def count_and_join(builder, keyed):
        keyed.join(builder.table("app.table", key_serde=serdes.Json()), max).to("app.out")
        return keyed.group_by_key().count(store="store")

    topics = ("app.in", "app.out", "app.table")
    memory_cluster.create_topics(dict.fromkeys(topics, (PARTITION_COUNT, {})))
    send(
        memory_cluster, build_topology(lambda _, k: k.group_by_key().count(store="store")), UNSORTED
    )
    with pytest.raises(
        UpgradeError, match=r"'app-keyed-repartition'.*'app\.table'.*repartition\(\)"
    ):
        memory_cluster.run(build_topology(count_and_join))
