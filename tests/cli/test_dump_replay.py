"""A dump of a partitioned topic, replayed with `run --input`, gives what Kafka gives."""

import json
import random
from collections import Counter
from subprocess import PIPE

import pytest

from pystreams.partitioning import murmur2

BASE_TIMESTAMP = 1_700_000_000_000
WINDOWED_COUNT = """
windows = TumblingWindows(timedelta(seconds=10), grace=timedelta(0))
grouped = builder.stream("{0}in").group_by(lambda key, value: value["page"])
grouped.windowed_by(windows, emit="final").count().to_stream().to("{0}out")
"""
SHOW_PARTITION = """
class ShowPartition(Processor):
    def process(self, record):
        self.context.forward(record.key, [record.partition, 1 // record.value])

builder.stream("in").process(ShowPartition).to("out")
"""


def create_clicks(count, get_partition=lambda key: murmur2(key.encode(), 3)):
    """Return records that are in time order within each partition, one partition after another."""
    rng = random.Random(1)
    records = [
        {
            "topic": "in",
            "key": (key := f"user{rng.randrange(40)}"),
            "value": {"page": rng.choice("abc"), "index": index},
            "timestamp": BASE_TIMESTAMP + 100 * index,
            "partition": get_partition(key),
            "offset": index,
        }
        for index in range(count)
    ]
    return sorted(records, key=lambda record: record["partition"])


def count_by_window(clicks):
    return Counter((c["value"]["page"], c["timestamp"] // 10_000 * 10_000) for c in clicks)


def parse_counts(result):
    return {(key["key"], key["start"]): count for key, count in result.pairs}


def to_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("source", ["file", "pipe", "file per partition"])
def test_no_partition_is_late(shell, source):
    shell.app(WINDOWED_COUNT.format(""))
    clicks = create_clicks(5000)
    shell.write("dump.jsonl", clicks)
    names = [f"in+{partition}+0000000000.json" for partition in range(3)]
    for partition, name in enumerate(names):
        own = [click for click in clicks if click["partition"] == partition]
        shell.write(name, [{f: click[f] for f in ("key", "value", "timestamp")} for click in own])
    paths = {"file": ["dump.jsonl"], "pipe": ["-"], "file per partition": names}[source]

    result = shell.run(f"run app.py -i {' -i '.join(paths)}", stdin=to_json_lines(clicks))

    assert parse_counts(result) == count_by_window(clicks)


def test_a_consume_dump_gives_what_kafka_gives(shell, kafka, unique):
    shell.env |= {"PYSTREAMS_BOOTSTRAP_SERVERS": kafka, "PYSTREAMS_APPLICATION_ID": unique}
    shell.app(WINDOWED_COUNT.format(f"{unique}."))
    shell.run("topics create --app app.py --partitions 3")
    shell.run(f"produce {unique}.in", stdin=to_json_lines(create_clicks(650)))
    app = shell.start("run app.py", stderr=PIPE)
    on_kafka = shell.run(f"consume {unique}.out --app app.py --follow -n 18")
    app.terminate()
    shell.write("dump.jsonl", shell.run(f"consume {unique}.in").out)

    replayed = shell.run("run app.py -i dump.jsonl --keep-open")

    assert parse_counts(replayed) == parse_counts(on_kafka)


def test_records_keep_their_partition_and_errors_their_line(shell):
    shell.app(SHOW_PARTITION)
    rows = [(2, 1, 30), (2, 0, 40), (0, 1, 10), (0, 1, 20)]
    dump = [{"key": "k", "value": v, "partition": p, "timestamp": t} for p, v, t in rows]
    shell.write("dump.jsonl", dump)
    result = shell.run("run app.py -i dump.jsonl --on-error skip")
    assert sorted(value for _, value in result.pairs) == [[0, 1], [0, 1], [2, 1]]
    assert "dump.jsonl, line 2: " in shell.run("run app.py -i dump.jsonl", code=4).err


@pytest.mark.parametrize("get_partition", [lambda key: murmur2(key.encode(), 3), len])
def test_a_dump_joins_a_file_without_partitions(shell, get_partition):
    shell.app("""
        users = builder.table("users")
        joined = builder.stream("in").join(users, lambda click, user: user["id"])
        joined.to("out")
    """)
    clicks = create_clicks(300, get_partition)
    other_topic = [click | {"topic": "other"} for click in clicks[:5]]
    shell.write("dump.jsonl", clicks + other_topic)
    shell.write("users.csv", "id\n" + "".join(f"user{number}\n" for number in range(40)))
    result = shell.run("run app.py -i in=dump.jsonl -i users=users.csv --key-field users=id")
    assert sorted(result.pairs) == sorted((click["key"], click["key"]) for click in clicks)
    assert "skipped the dump's records of ['other']" in result.err


def test_an_open_pipe_is_followed_after_its_backlog(shell):
    shell.app('builder.stream("in").map_values(lambda click: click["index"]).to("out")')
    *backlog, live = create_clicks(20)
    process = shell.start("run app.py -i -", stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0)

    def exchange(records):
        process.stdin.write(to_json_lines(records).encode())
        return [json.loads(process.stdout.readline())["value"] for _ in records]

    assert exchange(backlog) == sorted(click["offset"] for click in backlog)
    assert exchange([live | {"partition": 9}]) == [live["offset"]]
    process.terminate()
    assert process.wait(30) == 130


def test_partitions_are_merged_by_an_extracted_datetime(shell):
    shell.app(
        "from datetime import UTC, datetime\n"
        "def get_time(record): return datetime.fromtimestamp(record.value['seconds'], UTC)"
        + WINDOWED_COUNT.format("").replace('"in"', '"in", timestamp_extractor=get_time')
    )
    clicks = create_clicks(5000)
    for click in clicks:
        click["value"]["seconds"] = click["timestamp"] // 1000
    shell.write("dump.jsonl", clicks)

    assert parse_counts(shell.run("run app.py -i dump.jsonl")) == count_by_window(clicks)


def test_a_timestamp_in_the_future_does_not_delay_its_partition(shell):
    shell.app(WINDOWED_COUNT.format(""))
    clicks = create_clicks(5000)
    shell.write("dump.jsonl", [clicks[0] | {"timestamp": 100 * BASE_TIMESTAMP}, *clicks])

    result = shell.run("run app.py -i dump.jsonl --on-error skip")

    assert parse_counts(result) == count_by_window(clicks)
