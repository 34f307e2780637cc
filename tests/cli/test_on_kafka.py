"""The commands that need a broker, on a real one."""

import json
import os
import pty
import re
import signal
import socket
import textwrap
from contextlib import closing
from subprocess import DEVNULL, PIPE

import filelock
import httpx
import pyte
import pytest

from pystreams.record import TopicPartition
from pystreams.transport.kafka import KafkaTransport
from pystreams.transport.protocol import NewTopic
from tests.cli.shell import WORD_COUNT
from tests.helpers import wait_until
from tests.serdes.mock_registry import MockRegistry


@pytest.fixture
def cluster(shell, kafka):
    shell.env["PYSTREAMS_BOOTSTRAP_SERVERS"] = kafka
    with closing(KafkaTransport(kafka)) as transport:
        yield transport


def list_topics(cluster, prefix):
    return {name for name in cluster.run(cluster.describe_topics()) if name.startswith(prefix)}


def start(shell, line, log, **env):
    with (shell.directory / log).open("w") as file:
        process = shell.start(line, env, stderr=file)
    shell.callback(lambda: process.poll() is None and stop(process))  # or workers outlive it
    return process


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


def test_an_app_from_its_topics_to_its_reset(shell, cluster, unique):
    shell.app(WORD_COUNT.format(f"{unique}."))
    shell.env["PYSTREAMS_APPLICATION_ID"] = unique
    assert "does not exist" in shell.run("check app.py", code=3).err
    shell.run("topics create --app app.py --partitions 2")
    outside = {f"{unique}.lines", f"{unique}.counts"}
    assert f"will create {unique}-counts-changelog" in shell.run("check app.py").out
    assert list_topics(cluster, unique) == outside and not (shell.directory / "home").exists()

    shell.run(f"produce {unique}.lines --app app.py", stdin="a b\nb c d\n")
    lag = json.loads(shell.run("lag app.py --format json --max-lag 1", code=8).out)
    assert (lag["lag"], lag["workers"], len(lag["partitions"])) == (2, 0, 2)

    # Its id starts with this app's, and so do the names of its topics.
    other_app = start(shell, f"run app.py --application-id {unique}-v2", "v2.log")
    app = start(shell, "run app.py --workers 2 --http 0", "log", PYSTREAMS_HTTP_TOKEN="s3cret" * 4)
    log = shell.directory / "log"
    urls = wait_until(lambda: re.findall(r"http://127.0.0.1:\d+", log.read_text())[1:])
    found = shell.run(f"consume {unique}.counts --follow -n 10").pairs
    assert sorted(found) == sorted([("a", 1), ("b", 1), ("b", 2), ("c", 1), ("d", 1)] * 2)
    stop(other_app)
    with httpx.Client(base_url=urls[0], trust_env=False) as client:
        assert client.get("/stores/counts/b").status_code == 401
        client.headers["Authorization"] = "Bearer " + "s3cret" * 4
        for word, count in {"a": 1, "b": 2, "c": 1, "d": 1}.items():
            url = f"/stores/counts/{word}"
            wait_until(lambda: client.get(url).json().get("value") == count)  # noqa: B023
    assert "is running" in shell.run("reset --yes", code=7).err
    stop(app)
    assert "s3cret" not in log.read_text()
    assert "total lag 0" in shell.run("lag").out

    renamed = WORD_COUNT.format(f"{unique}.").replace('store="counts"', 'store="other"')
    shell.app(renamed, "renamed.py")
    assert "orphaned" in shell.run("check renamed.py", code=3).err

    before = list_topics(cluster, unique)
    own = {f"{unique}-{name}" for name in ("counts-changelog", "counts-repartition", "meta")}
    assert set(re.findall(r"delete topic (.*)", shell.run("reset --dry-run").out)) == own
    assert "--yes" in shell.run("reset", code=7).err
    assert list_topics(cluster, unique) == before
    shell.run("reset app.py --yes")
    assert list_topics(cluster, unique) == before - own and len(before) == 8
    assert [path.parent.name for path in shell.directory.glob("home/*/*/*/*")] == [f"{unique}-v2"]
    assert "total lag 2" in shell.run("lag renamed.py").out


def test_reset_leaves_what_no_manifest_names_and_prompts_first(shell, cluster, unique):
    names = {f"{unique}-meta", f"{unique}-x-changelog"}
    cluster.run(cluster.create_topics([NewTopic(name, 2, {}) for name in names]))
    directory = shell.directory / "state" / unique / "worker-0"
    directory.mkdir(parents=True)
    line = f"reset --application-id {unique} --state-dir state"
    with filelock.FileLock(directory / "lock"):
        assert "holds" in shell.run(f"{line} --yes", code=7).err
    for answer, code in ((b"n\n", 7), (b"y\n", 0)):
        assert directory.exists()
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        assert shell.start(line, stdin=terminal, stdout=DEVNULL, stderr=DEVNULL).wait(60) == code
        os.close(keyboard)
        os.close(terminal)
    assert list_topics(cluster, unique) == names and not directory.exists()


def test_produce_and_consume_carry_keys_times_and_avro(shell, cluster, unique):
    shell.run(f"topics create {unique}:2 --config cleanup.policy=compact")
    assert (
        cluster.run(cluster.describe_topic_configs([unique]))[unique]["cleanup.policy"] == "compact"
    )
    assert "2 partitions" in shell.run(f"topics create {unique}:3", code=7).err
    assert re.search(rf"{unique} +2\n", shell.run("topics list").out)
    schema = {"type": "record", "name": "R", "fields": [{"name": "zip", "type": "string"}]}
    shell.write("r.avsc", [schema])
    shell.write("rows.csv", "id;at;zip\n7;1709251200000;10115\nx;1709251200000;1\n")
    with MockRegistry() as registry:
        serdes = f"--key-serde long --registry {registry.url} --value-serde"
        fields = "--key-field id --timestamp-field at"
        result = shell.run(f"produce {unique} rows.csv {fields} {serdes} r.avsc", code=4)
        assert "wrote 1 records" in result.err and "rows.csv, line 3" in result.err
        (record,) = shell.run(f"consume {unique} {serdes} avro").records
    assert (record["key"], record["value"]) == (7, {"zip": "10115"})
    assert (record["timestamp"], record["offset"]) == (1709251200000, 0)
    assert "--value-serde" in shell.run(f"consume {unique}", code=4).err


def test_produce_and_consume_stream_until_interrupted(shell, cluster, unique):
    cluster.run(cluster.create_topics([NewTopic(unique, 1, {})]))
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "bufsize": 0}
    producer = shell.start(f"produce {unique}", **pipes)
    consumer = shell.start(f"consume {unique} --follow", **pipes)
    for number in (1, 2):
        producer.stdin.write(b"%d\n" % number)
        assert json.loads(consumer.stdout.readline())["value"] == number
    for process in (producer, consumer):
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert (producer.stderr.read(), consumer.stderr.read()) == (
        f"wrote 2 records to {unique}\n".encode(),
        b"",
    )


def test_a_broker_that_is_down_has_its_own_exit_code(shell):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        line = f"topics list -b 127.0.0.1:{closed_socket.getsockname()[1]} --outage-timeout 300ms"
        login = "--mechanism PLAIN --username u --log-level debug"
        assert (
            "hunter2" not in shell.run(f"{line} {login}", code=5, PYSTREAMS_PASSWORD="hunter2").err
        )


class Terminal:
    """What a person would see of a command's standard error."""

    def __init__(self, shell, line):
        self._output, terminal = pty.openpty()
        shell.callback(os.close, self._output)
        env = {"TERM": "xterm", "COLUMNS": "120", "LINES": "24"}
        self.process = shell.start(line, env, stdin=PIPE, stdout=DEVNULL, stderr=terminal)
        os.close(terminal)
        self.screen = pyte.Screen(120, 24)
        self._stream = pyte.ByteStream(self.screen)

    def wait_for(self, pattern):
        while not re.search(pattern, text := "\n".join(self.screen.display)):
            self._stream.feed(os.read(self._output, 200))
        return text


def test_a_terminal_shows_a_bar_for_a_file_run(shell):
    shell.app("""
        import time
        builder.stream("in").peek(lambda key, n: n % 2000 or time.sleep(0.25)).to("out")
    """)
    shell.write("[red]in.jsonl", list(range(8000)))
    terminal = Terminal(shell, "run app.py -i [red]in.jsonl")
    terminal.wait_for(r"\[red\]in.jsonl [━╸╺]+ +\d+% \d,000 records")
    assert "━" not in terminal.wait_for("read 8,000 records")
    assert not terminal.screen.cursor.hidden


def test_a_terminal_shows_a_bar_for_a_restore(shell, cluster, unique):
    cluster.run(cluster.create_topics([NewTopic(unique, 1, {})]))
    table = f'builder.table("{unique}", store="rows")'
    shell.app(table)
    # The app slows its own restore, so that there is something to see.
    slow = """
        import time
        from pystreams.runtime.restoration.changelog_reader import ChangelogReader
        step = ChangelogReader.restore_batch
        ChangelogReader.restore_batch = lambda self: time.sleep(0.4) or step(self)
    """
    shell.app(textwrap.dedent(slow) + table, "slow.py")
    shell.write("rows.jsonl", [{"key": str(n), "value": n} for n in range(100)])
    shell.run(f"produce {unique} rows.jsonl")
    first = start(shell, f"run app.py --application-id {unique}", "log")
    partitions = [TopicPartition(unique, 0)]

    def committed():
        return cluster.run(
            cluster.fetch_committed_offsets(unique, partitions, stable=True)
        ).values()

    wait_until(lambda: [found.offset for found in committed()] == [100])
    stop(first)
    terminal = Terminal(shell, f"run slow.py --application-id {unique} --state-dir fresh")
    terminal.wait_for(r"restoring rows [━╸╺ ]+\d+% \d+ records")
    terminal.wait_for("is running")
    stop(terminal.process)
    assert "restoring rows" not in terminal.wait_for("is stopped")


def test_workers_fork_from_a_process_with_threads(shell, cluster, unique):
    """The default start method would pickle the topology. Here the parent also has pyarrow's
    native threads, and a thread that holds a logging lock at each fork."""
    import pyarrow.parquet

    shell.app(f"""
        import logging, multiprocessing, os, threading, time

        multiprocessing.set_start_method("forkserver")

        class SlowHandler(logging.Handler):
            def emit(self, record):
                time.sleep(0.05)

        logger = logging.getLogger("app")
        logger.addHandler(SlowHandler())
        logger.propagate = False

        def log_forever():
            while True:
                logger.error("parent")

        threading.Thread(target=log_forever, daemon=True).start()
        fields = [{{"name": "number", "type": "int"}}, {{"name": "pid", "type": "int"}}]
        rows = builder.stream("{unique}").peek(lambda key, value: logger.error("worker"))
        rows = rows.map_values(lambda number: {{"number": number, "pid": os.getpid()}})
        schema = {{"type": "record", "name": "Row", "fields": fields}}
        rows.to_parquet("lake", schema=schema, max_rows=1)
    """)
    shell.run(f"topics create {unique}:2")

    def produce_and_wait(numbers):
        shell.run(f"produce {unique}", stdin="\n".join(map(str, numbers)))
        wait_until(lambda: len(list(shell.directory.rglob("*.parquet"))) == numbers.stop)
        return pyarrow.parquet.read_table(shell.directory / "lake").to_pydict()

    app = start(shell, f"run app.py --workers 2 --application-id {unique}", "log")
    worker_pid = produce_and_wait(range(4))["pid"][0]
    assert worker_pid != app.pid
    os.kill(worker_pid, signal.SIGKILL)
    assert sorted(produce_and_wait(range(4, 8))["number"]) == list(range(8))
    stop(app)


def test_a_dead_letter_behind_a_count_can_be_replayed(shell, cluster, unique):
    shell.app(f"""
        orders = builder.stream("{unique}.in").group_by(lambda key, order: order["user"])
        orders.count().to_stream().map_values(lambda count: 1 / (count - 1)).to("{unique}.out")
    """)
    shell.run(f"topics create {unique}.dead --app app.py --partitions 2")
    order = {"key": "o1", "value": {"user": "ada"}, "headers": [["trace", "a7"]]}
    shell.run(f"produce {unique}.in", stdin=json.dumps(order))
    start(
        shell, f"run app.py --application-id {unique} --on-error dead-letter:{unique}.dead", "log"
    )

    (letter,) = shell.run(f"consume {unique}.dead --follow -n 1").records

    (original,) = shell.run(f"consume {unique}.in").records
    assert (letter["key"], letter["value"]) == (order["key"], order["value"])
    headers = dict(letter["headers"])
    assert headers["trace"] == "a7"
    for name in ("topic", "partition", "offset"):
        assert headers[f"__streams.errors.{name}"] == str(original[name])
