"""`pystreams run --input`."""

import json
import os
import signal
import socket
from subprocess import PIPE

import pytest

from tests.cli.shell import ECHO, WORD_COUNT

WINDOWS = """
def windows(seconds):
    return TumblingWindows(timedelta(seconds=seconds), grace=timedelta(0))

clicks = builder.stream("clicks", timestamp_extractor=lambda record: record.value["at"])
counts = clicks.group_by(lambda key, click: click["page"]).windowed_by(windows(1), emit="final")
seconds = counts.count(store="seconds").to_stream()
seconds.to("seconds")
regrouped = seconds.group_by(lambda window, count: "all").windowed_by(windows(60), emit="final")
regrouped.reduce(lambda a, b: a + b, store="minutes").to_stream().to("minutes")
"""


def test_words_are_counted_and_nothing_is_left_behind(shell):
    shell.app(WORD_COUNT.format(""))
    shell.write("book.txt", "a b\r\n\r\na\r\n")
    result = shell.run("run app.py --input lines=book.txt")
    assert result.records[0] == {"topic": "counts", "key": "a", "value": 1}
    assert result.pairs == [("a", 1), ("b", 1), ("a", 2)]
    assert "read 2 records, wrote 3 to counts" in result.err
    assert not os.listdir(shell.directory / "tmp") and not (shell.directory / "home").exists()


def test_a_table_is_loaded_before_the_stream_that_looks_it_up(shell):
    shell.app("""
        people = builder.table("people", partitions=3)
        orders = builder.stream("orders").select_key(lambda key, order: str(order["by"]))
        orders.join(people, lambda order, person: [person["name"], order["sum"] * 2]).to("out")
        builder.stream("other").to("rest")
    """)
    shell.write(
        "people.csv", "Customers\n\nid;name\n" + "".join(f"{n};p{n}\n" for n in range(2500))
    )
    shell.write("orders.csv", "by;sum\n2499;1,5\n1;4\n")
    inputs = "-i orders=orders.csv -i people=people.csv"
    assert "--key-field people=NAME" in shell.run(f"run app.py {inputs}", code=2).err
    result = shell.run(f"run app.py {inputs} --key-field people=id --output out=out.jsonl")
    written = map(json.loads, (shell.directory / "out.jsonl").read_text().splitlines())
    assert sorted(record["value"] for record in written) == [["p1", 8], ["p2499", 3.0]]
    assert result.out == "" and "no --input for other" in result.err


def test_streams_are_merged_in_event_time_across_batches(shell):
    shell.app("""
        def stream(topic):
            return builder.stream(topic, timestamp_extractor=lambda record: record.value["at"])

        near = JoinWindows(timedelta(0), timedelta(milliseconds=5), grace=timedelta(0))
        stream("a").left_join(stream("b"), lambda a, b: b is not None, windows=near).to("out")
    """)
    shell.write("a.jsonl", [{"id": n, "at": n * 10} for n in range(3001)])
    shell.write("b.jsonl", [{"id": n, "at": n * 10 + 5} for n in range(3000)])
    result = shell.run("run app.py -i a=a.jsonl -i b=b.jsonl --key-field id")
    assert result.pairs == [(str(n), n < 3000) for n in range(3001)]


def test_windows_close_at_the_end_upstream_first(shell):
    shell.app(WINDOWS)
    shell.write("clicks.csv", "page,at\nx,100\nx,200\ny,1500\n")
    closed = [
        ({"key": "x", "start": 0, "end": 1000}, 2),
        ({"key": "y", "start": 1000, "end": 2000}, 1),
        ({"key": "all", "start": 0, "end": 60000}, 3),
    ]
    assert shell.run("run app.py -i clicks.csv").pairs == closed
    assert shell.run("run app.py -i clicks.csv --keep-open").pairs == closed[:1]


def test_output_reads_back_as_input(shell):
    shell.app(ECHO)
    records = [
        {"topic": "out", "key": "a", "value": {"n": 1}, "timestamp": 5, "headers": [["h", "é"]]},
        {"topic": "out", "key": "a", "value": None, "timestamp": 6},
    ]
    shell.write("in.jsonl", records)
    assert shell.run("run app.py -i in.jsonl").records == records


def test_a_failing_function_is_shown_with_its_line_of_input(shell):
    shell.app('builder.stream("in").map_values(lambda row: 6 // row["n"]).to("out")')
    shell.write("one.csv", "n\n1\n")
    shell.write("two.csv", "n\n\n2\n0\n3\n")
    result = shell.run("run app.py -i one.csv -i two.csv", code=4)
    assert [value for _, value in result.pairs] == [6, 3]
    assert "two.csv, line 4" in result.err and "ZeroDivisionError" in result.err
    assert 'app.py", line 4' in result.err and len(result.err.splitlines()) <= 4


def test_a_broken_line_stops_the_run_or_follows_the_error_policy(shell):
    shell.app(ECHO)
    shell.write("in.jsonl", "1\n{oops\n3\n")
    stopped = shell.run("run app.py -i in.jsonl", code=4)
    assert stopped.pairs == [(None, 1)] and "in.jsonl, line 2" in stopped.err
    result = shell.run("run app.py -i in.jsonl --on-error dead-letter:bad")
    found = [(record["topic"], record["value"]) for record in result.records]
    assert found == [("out", 1), ("bad", "{oops"), ("out", 3)]
    assert dict(result.records[1]["headers"])["__streams.errors.offset"] == "2"


def test_an_input_is_never_overwritten(shell):
    shell.app(ECHO)
    path = shell.write("in.jsonl", "1\n")
    assert "is an input" in shell.run("run app.py -i in.jsonl -o out=./in.jsonl", code=2).err
    assert path.read_text() == "1\n"


def test_an_apps_broker_registry_and_state_are_left_alone(shell):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        shell.app(
            f"""
            schema = {{"type": "record", "name": "R", "fields": [{{"name": "n", "type": "int"}}]}}
            avro = serdes.Avro(schema, registry="http://{address}")
            rows = builder.stream("in", value_serde=avro).group_by(lambda key, row: "all")
            rows.reduce(lambda a, b: {{"n": a["n"] + b["n"]}}).to_stream().to("out")
            """,
            end=f"KafkaStreams(builder.build(), application_id='a', bootstrap_servers='{address}',"
            " state_dir='state', start_from='latest').run()",
        )
        shell.write("in.csv", "n\n1\n2\n")
        assert shell.run("run app.py -i in.csv").pairs == [("all", {"n": 1}), ("all", {"n": 3})]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not (shell.directory / "state").exists()


def test_parquet_files_are_complete_at_the_end(shell):
    import pyarrow.parquet

    shell.app("""
        schema = {"type": "record", "name": "R", "fields": [{"name": "n", "type": "int"}]}
        builder.stream("in").to_parquet("lake", schema=schema)
    """)
    shell.write("in.csv", "n\n1\n2\n")
    shell.run("run app.py -i in.csv")
    (file,) = (shell.directory / "lake").rglob("*.parquet")
    assert pyarrow.parquet.read_table(file)["n"].to_pylist() == [1, 2]


def test_a_pipe_is_answered_line_by_line(shell):
    shell.app(WORD_COUNT.format(""))
    process = shell.start("run app.py -i -", stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0)
    for count in (1, 2):
        process.stdin.write(b"a\n")
        assert json.loads(process.stdout.readline())["value"] == count
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert process.stderr.read() == b"" and not os.listdir(shell.directory / "tmp")


def test_a_closed_pipe_ends_it_quietly(shell):
    shell.app(ECHO)
    shell.write("in.jsonl", list(range(50_000)))
    process = shell.start("run app.py -i in.jsonl", stdout=PIPE, stderr=PIPE)
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(30), process.stderr.read()) == (141, b"")


def test_memory_does_not_grow_with_the_input(shell):
    shell.app("""
        import sys

        def report(key, row):
            if row["at"] in (10_000, 59_000):
                print(sys.getallocatedblocks())

        rows = builder.stream("in").peek(report)
        rows.to("copy")
        rows.group_by(lambda key, row: str(row["at"] % 9)).count().to_stream().to("out")
    """)
    shell.write("in.jsonl", [{"at": n} for n in range(60_000)])
    early, late = map(int, shell.run(f"run app.py -i in.jsonl -o {os.devnull}").out.split())
    assert late - early < 25_000


def test_non_finite_floats_are_written_as_strings_and_read_back(shell):
    shell.app("""
        schema = {"type": "array", "items": ["null", "double"]}
        arrays = serdes.Avro(schema, registry=serdes.InMemoryRegistry())
        builder.stream("in", key_serde=serdes.Double(), value_serde=arrays).to("out")
    """)
    records = [("Infinity", ["NaN", None, 1.5, "-Infinity"]), (None, None)]
    shell.write("in.jsonl", [{"key": key, "value": value} for key, value in records])
    assert shell.run("run app.py --input in.jsonl --rows records").pairs == records


def test_json_values_may_contain_null(shell):
    shell.app('builder.stream("in").to("out")')
    records = [("a", {"name": None}), ("b", [1, "annulled"]), ("c", None)]
    shell.write("in.jsonl", [{"key": key, "value": value} for key, value in records])
    assert shell.run("run app.py --input in.jsonl --rows records").pairs == records
