"""A Java Kafka Streams application processes half of its input, and pystreams the rest."""

import random
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from pystreams import HoppingWindows, SessionWindows, serdes, stores
from tests.changes.commands import TIMEOUT_SECONDS, run_command
from tests.conformance.reference import command
from tests.helpers import ms, wait_until

TEXT = serdes.String()


def build_shop(builder, name):
    """The topology of Takeover.java."""

    def write(stream, format_key):
        text = stream.map_values(lambda value: None if value is None else str(value))
        text.select_key(lambda key, _: format_key(key)).to(f"{name}.out", value_serde=TEXT)

    def write_windows(table, label):
        write(table.to_stream(), lambda w: f"{label} {w.key} {w.start} {w.end}")

    events = builder.stream(f"{name}.in", value_serde=TEXT)
    labels = builder.table(f"{name}.other", value_serde=TEXT, store="labels")
    write(events.left_join(labels, lambda v, label: f"{v}/{label or 'null'}"), "join {}".format)
    counts = events.group_by(lambda key, value: value).count(store="counts")
    write(counts.to_stream(), "count {}".format)
    by_key = events.group_by_key()
    hopping = HoppingWindows(ms(400), ms(200), grace=ms(20))
    gap = SessionWindows(ms(60), grace=ms(20))
    joined = stores.window("hopping", value_serde=TEXT)
    write_windows(by_key.windowed_by(hopping).reduce(str.__add__, store=joined), "hopping")
    write_windows(by_key.windowed_by(hopping, emit="final").count(store="finals"), "finals")
    write_windows(by_key.windowed_by(gap).count(store="sessions"), "sessions")
    write_windows(by_key.windowed_by(gap, emit="final").count(store="ended"), "ended")


def run_takeover(fixture, classpath, record_count):
    """Yield lines that describe the run."""
    client, name = fixture.client, fixture.name
    java_id, reference = f"java.{name}", f"unbroken.{name}"
    rng, start_time = random.Random(1), int(time.time() * 1000) - 3 * record_count
    records = [
        (
            rng.random() < 0.1,
            f"k{rng.randrange(20)}",
            b"v%d" % rng.randrange(50),
            start_time + 3 * n,
        )
        for n in range(record_count)
    ]

    def send(prefix, part):
        client.send(f"{prefix}.other", [record for is_row, *record in part if is_row])
        client.send(f"{prefix}.in", [record for is_row, *record in part if not is_row])

    def describe_java():
        return client.get_committed_offsets(java_id), client.get_end_offsets(
            *client.list_topics(f"{java_id}-")
        )

    for prefix in (name, reference):
        client.create(f"{prefix}.in", f"{prefix}.other", f"{prefix}.out", partitions=2)
    send(name, records[: record_count // 2])
    send(reference, records)
    _run_java(fixture, classpath, {java_id: name, reference: reference})
    send(name, records[record_count // 2 :])
    java_before, java_count = describe_java(), len(client.read(fixture.sink, decode=bytes))
    line = f"import-kafka-streams APP --from {java_id} --store java-counts=counts --yes"
    yield from run_command(fixture, build_shop, line).splitlines()
    run_command(fixture, build_shop, "run APP --stop-at end")
    assert describe_java() == java_before
    actual, expected = (_read_by_key(client, f"{prefix}.out") for prefix in (name, reference))
    different = sorted(
        key for key in actual.keys() | expected.keys() if actual[key] != expected[key]
    )
    assert not different, [(key, actual[key], expected[key]) for key in different[:5]]
    total = sum(map(len, actual.values()))
    assert 0 < java_count < total
    yield f"Java wrote {java_count:,} of {total:,} records, which equal an unbroken Java run's"


def _run_java(fixture, classpath, prefixes):
    """Run until each application has processed its input. `prefixes` is by application id."""
    client, log_path = fixture.client, fixture.directory / "java.log"
    program = command(classpath, Path(__file__).with_name("Takeover.java"), client.servers)
    arguments = [
        str(fixture.directory / "java"),
        *(each for pair in prefixes.items() for each in pair),
    ]

    def has_processed(group, topics):
        assert process.poll() is None, log_path.read_text()[-4000:]
        committed = client.get_committed_offsets(group)
        return all(committed.get(p, 0) >= end for p, end in client.get_end_offsets(*topics).items())

    with (
        log_path.open("w") as log,
        subprocess.Popen(program + arguments, stdin=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            for group, prefix in prefixes.items():
                sources, repartition = (
                    (f"{prefix}.in", f"{prefix}.other"),
                    "java-counts-repartition",
                )
                for topics in (sources, [f"{group}-{repartition}"]):
                    wait_until(
                        lambda g=group, t=topics: has_processed(g, t), timeout=TIMEOUT_SECONDS
                    )
            process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    wait_until(lambda: not any(map(client.list_members, prefixes)), "Java to leave its groups")


def _read_by_key(client, topic):
    values = defaultdict(list)
    for message in client.read(topic, decode=bytes):
        values[message.key].append(message.value)
    return values
