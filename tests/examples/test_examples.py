"""Every example runs as a process, with no broker and on Kafka."""

import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from pystreams import Consumer, create_topics

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"

# Lines that each example must print.
EXPECTED = {
    "filter_orders": ["large-orders: o2 -> {'total': 250}"],
    "join_table": [
        "shipments: ada -> {'item': 'gears', 'ship_to': 'London'}",
        "shipments: ada -> {'item': 'cards', 'ship_to': 'Turin'}",
    ],
    "join_global_table": [
        "web-shipments: o1 -> {'customer': 'ada', 'item': 'gears', 'ship_to': 'London'}"
    ],
    "join_foreign_key": [
        "listings: p1 -> Anvil, sold by Acme Inc.",
        "listings: p2 -> Rocket, sold by Acme Inc.",
    ],
    "sessions": [
        "visits: bob -> {'clicks': 1, 'minutes': 0}",
        "visits: ada -> {'clicks': 3, 'minutes': 25}",
    ],
    "fraud_alert": ["fraud-alerts: visa-1 -> used 5 times in a minute"],
    "deduplicate": [
        "unique-events: a -> first",
        "unique-events: b -> other",
        "unique-events: a -> much later",
    ],
    "async_lookup": ["located-logins: ada -> {'address': '192.0.2.7', 'network': '192.0.2'}"],
}


def command(name, *arguments):
    return [sys.executable, str(EXAMPLES / f"{name}.py"), *map(str, arguments)]


def run(name, *arguments):
    return subprocess.run(command(name, *arguments), capture_output=True, text=True, timeout=120)


def words_of(path):
    return Counter(re.findall(r"\w+(?:'\w+)*", path.read_text().lower()))


@pytest.mark.parametrize("name", EXPECTED)
def test_with_no_broker(name):
    result = run(name)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-len(EXPECTED[name]) :] == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_on_kafka(name, kafka, tmp_path):
    arguments = command(name, "--bootstrap-servers", kafka, "--state-dir", tmp_path)
    missing = set(EXPECTED[name])
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        deadline = threading.Timer(120, process.kill)
        deadline.start()
        while missing and (line := process.stdout.readline()):
            missing.discard(line.strip())
        process.send_signal(signal.SIGINT)
        process.wait()
        deadline.cancel()
    assert (missing, process.returncode) == (set(), 0)


def test_mismatch_is_refused_with_no_broker():
    assert_mismatch(run("join_mismatch"))


def test_mismatch_is_refused_on_kafka(kafka, tmp_path):
    assert_mismatch(run("join_mismatch", "--bootstrap-servers", kafka, "--state-dir", tmp_path))


def assert_mismatch(result):
    assert result.returncode == 1
    assert re.match(r"CoPartitioningError: .*'accounts' and 'transfers'.* 6 and 4", result.stderr)


def test_word_count_of_a_file():
    result = run("word_count", ROOT / "README.md")
    printed = [line.split() for line in result.stdout.splitlines()]
    words = words_of(ROOT / "README.md")
    assert [int(count) for count, _ in printed] == [count for _, count in words.most_common(10)]
    assert all(words[word] == int(count) for count, word in printed)


async def test_word_count_on_kafka(kafka, tmp_path):
    expected, counts = words_of(ROOT / "README.md"), {}
    await create_topics(kafka, {"word-counts": 3})
    options = ("--bootstrap-servers", kafka, "--state-dir", tmp_path)
    with subprocess.Popen(command("word_count", ROOT / "README.md", *options)) as process:
        try:
            async with Consumer(kafka, ["word-counts"]) as updates:
                async for update in updates:
                    assert update.value == counts.get(update.key, 0) + 1
                    counts[update.key] = update.value
                    if counts == expected:
                        break
        finally:
            process.terminate()
    assert process.returncode == 0
