"""After a rescale, the output equals that of a run that always had the new partition count."""

import itertools
import random
from collections import defaultdict

import pytest

from pystreams import DeadLetter
from pystreams.cli.dead_letters import DeadLetterReader
from pystreams.errors import ApplicationRunningError, UpgradeError
from pystreams.partitioning import murmur2
from pystreams.record import TopicPartition
from pystreams.runtime.restoration.migrations import redo_log
from pystreams.runtime.restoration.migrations.fenced_writer import FencedWriter
from pystreams.transport.memory import MemoryTransport
from tests.changes import topologies
from tests.changes.memory_app import MemoryApp

BASE = 1_700_000_000_000
TOPOLOGIES = [
    topologies.count,
    topologies.crc32_count,
    topologies.history_with_ttl,
    topologies.hopping,
    topologies.offset_windows,
    topologies.sessions,
    topologies.sliding,
    topologies.suppressed,
    topologies.agg,
    topologies.panes,
    topologies.distinct,
    topologies.deduplicate,
    topologies.timers,
    topologies.outer_join,
    topologies.table_join,
    topologies.rekeyed_table_join,
    topologies.versioned_join,
    topologies.foreign_key_join,
]


def generate_records(seed, count=400):
    rng = random.Random(seed)
    return [
        (rng.choice(["in", "other"]), f"k{rng.randrange(20)}", rng.randrange(20), BASE + 3 * n)
        for n in range(count)
    ]


def summarize(topology, output):
    by_key = defaultdict(list)
    for key, value in output:
        by_key[key].append(value)
    if topology is topologies.foreign_key_join:  # its intermediate results depend on timing
        return {key: values[-1] for key, values in by_key.items() if values[-1] is not None}
    if topology in (topologies.outer_join, topologies.agg):
        return {key: sorted(map(str, values)) for key, values in by_key.items()}
    return by_key


def run_unbroken(topology, partition_count, records):
    app = MemoryApp(topology, partition_count)
    app.send(records)
    app.run(closes_windows=True)
    return summarize(topology, app.read_output())


def prepare_rescale(topology, old_count, new_count, records):
    app = MemoryApp(topology, old_count)
    app.send(records[:150])
    app.run()
    app.send(records[150:300])
    app.run_iterations(4)
    app.add_partitions(new_count)
    app.send(records[300:350])
    return app


@pytest.mark.parametrize(("old_count", "new_count"), [(2, 6), (3, 4)])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_output_continues(topology, old_count, new_count):
    records = generate_records(f"{topology.__name__} {old_count}")
    app = prepare_rescale(topology, old_count, new_count, records)
    with pytest.raises(UpgradeError, match="pystreams rescale"):
        app.run()
    assert any("copy the unread records" in line for line in app.rescale().summary)
    assert app.rescale() is None
    app.send(records[350:])
    app.run(closes_windows=True)
    assert summarize(topology, app.read_output()) == run_unbroken(topology, new_count, records)


def test_a_second_lookup_continues_if_the_new_count_is_a_multiple():
    test_output_continues(topologies.repeated_lookup, 2, 6)


def test_moves_a_window_that_starts_before_the_epoch():
    app = MemoryApp(topologies.offset_windows, 2)
    app.send([("in", key, 1, 5) for key in "abcd"])
    app.run()
    app.add_partitions(4)
    app.rescale()
    app.send([("in", key, 1, 6) for key in "abcd"])
    app.run(closes_windows=True)
    assert sorted(app.read_output()) == [(f"{key} -170 30", 2) for key in "abcd"]


def test_rescales_again_before_the_requeued_records_are_read():
    records, topology = generate_records(1), topologies.history_with_ttl
    app = prepare_rescale(topology, 1, 3, records)
    app.rescale()
    app.run_iterations(2)
    app.add_partitions(7)
    app.send(records[350:])
    app.rescale()
    app.run()
    assert summarize(topology, app.read_output()) == run_unbroken(topology, 7, records)


def test_requeued_records_go_first_whatever_their_timestamps():
    records = [("in", f"k{n % 9}", n, BASE - n) for n in range(400)]
    app = prepare_rescale(topologies.history_with_ttl, 2, 4, records)
    app.rescale()
    app.run()
    assert all(history == sorted(history) for _, history in app.read_output())


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_runs_again_after_a_crash_at_any_commit(monkeypatch, guarantee):
    monkeypatch.setattr(redo_log, "MAX_BATCH_RECORDS", 50)
    records, topology, commit = generate_records(2), topologies.count, FencedWriter.commit
    expected = run_unbroken(topology, 5, records[:350])
    for commit_count in itertools.count():
        app, remaining = prepare_rescale(topology, 2, 5, records), iter(range(commit_count))
        vars(app.runtime.config)["processing_guarantee"] = guarantee

        def commit_or_crash(*arguments, remaining=remaining):
            if next(remaining, None) is None:
                raise SystemExit
            commit(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(FencedWriter, "commit", commit_or_crash)
            try:
                app.rescale()
                break
            except SystemExit:
                pass
        with pytest.raises(UpgradeError, match="has not finished" if commit_count else "rescale"):
            app.run()
        app.rescale()
        app.run()
        assert summarize(topology, app.read_output()) == expected
    assert commit_count > 4


def test_merges_counts_that_began_again_in_another_partition():
    app = MemoryApp(topologies.count, 2)
    records = [("in", f"k{n}", 1, BASE) for n in range(30)]
    app.send(records)
    app.runtime.drain()
    app.add_partitions(3)
    app.send(records)
    app.run()  # the worker has not noticed the third partition
    assert any(line.startswith("merge") for line in app.rescale().summary)
    app.send(records)
    app.run()
    assert dict(app.read_output()) == {f"k{n}": 3 for n in range(30)}


def test_detects_the_partitioner_of_the_producers():
    records = generate_records(3)
    producers = MemoryApp(topologies.crc32_count, 2)
    app = MemoryApp(topologies.count, 2, producers.cluster)
    producers.send(records[:200])
    app.run()
    app.add_partitions(5)
    app.rescale()
    producers.send(records[200:])
    app.run()
    assert summarize(None, app.read_output()) == run_unbroken(topologies.count, 5, records)


def test_refuses_a_store_with_other_keys_than_its_input():
    app = prepare_rescale(topologies.count_by_value, 3, 6, generate_records(4))
    sizes = app.get_log_sizes()
    with pytest.raises(UpgradeError, match=r"store 'by-value' has the key .* not where"):
        app.rescale()
    assert app.get_log_sizes() == sizes


def test_refuses_while_the_application_runs():
    app = MemoryApp(topologies.count, 2)
    app.runtime.drain()
    app.add_partitions(4)
    with pytest.raises(ApplicationRunningError, match="stop every instance"):
        app.rescale()
    app.stop()


@pytest.mark.parametrize("fails_after_repartition", [False, True])
def test_the_dead_letter_of_a_requeued_record_is_replayed_to_its_source(fails_after_repartition):
    def topology(builder):
        stream = builder.stream("in")
        stream.group_by_key().count()
        stream = stream.repartition() if fails_after_repartition else stream
        stream.map_values(lambda number: 1 // number).to("out")

    app, keys = MemoryApp(topology, 2, on_error=DeadLetter("rejects")), list("abcdef")
    app.run()
    app.send([("in", key, 0, BASE) for key in keys])
    app.add_partitions(5)
    app.rescale()
    app.run()
    reader = DeadLetterReader(MemoryTransport(app.cluster), skips_partly_processed=False)
    partition = TopicPartition("rejects", 0)
    letters = reader.read(partition, range(app.cluster.log(partition).end))
    replayed = {record[2]: record[0] for _, record in letters if record}
    assert replayed == {key: ("in", murmur2(key, 5)) for key in map(str.encode, keys)}
