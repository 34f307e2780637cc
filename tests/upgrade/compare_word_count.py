"""Run the word count on Kafka with the release and with the current code, in turns.

Usage: python -m tests.upgrade.compare_word_count [--words N] [--rounds N] [--kills N]

Every run's output is checked. The timed runs are not killed; one more run of each version is.
"""

import argparse
import itertools
import statistics
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

from tests.helpers import wait_until
from tests.upgrade.cluster import PROJECT_ROOT, ApplicationCluster, open_kafka
from tests.upgrade.release import RELEASE_COMMIT, extract_release

PARTITION_COUNT = 4


def read_lines(word_count):
    """Return the project's docs, repeated until they have `word_count` words."""
    text = "\n".join(path.read_text() for path in sorted(PROJECT_ROOT.glob("docs/*.md")))
    lines = []
    for line in itertools.cycle(filter(str.split, text.splitlines())):
        lines.append(line)
        if (word_count := word_count - len(line.split())) <= 0:
            return lines


def check_counts(cluster, expected):
    """Each word's updates must be 1, 2, 3 and so on, up to its count."""
    counts = Counter()
    for message in cluster.stream_messages([f"{cluster.application_id}.counts"]):
        word = message.key().decode()
        counts[word] += 1
        assert int(message.value()) == counts[word], f"{word!r} skipped or repeated a count"
    return counts == expected


def run_word_count(cluster, source_directory, lines, kill_count):
    """Return the words per second from the last start's `running` state to its last commit."""
    source, sink = (f"{cluster.application_id}.{name}" for name in ("lines", "counts"))
    expected = Counter(word for line in lines for word in line.split())
    cluster.create_topics(dict.fromkeys((source, sink), (PARTITION_COUNT, {})))
    cluster.produce(
        (source, number % PARTITION_COUNT, None, line, 0, []) for number, line in enumerate(lines)
    )

    def wait_for_output(process, record_count):
        wait_until(lambda: cluster.count_offsets(sink) >= record_count, "output", process)

    for number in range(1, kill_count + 1):
        with cluster.start(source_directory, "word_count.py") as process:
            process.wait_for_log("state running")
            wait_for_output(process, expected.total() * number // (2 * kill_count + 1) + 1)
    with cluster.start(source_directory, "word_count.py") as process:
        process.wait_for_log("state running")
        started_at = time.monotonic()
        wait_for_output(process, expected.total())
        seconds = time.monotonic() - started_at
        wait_until(lambda: check_counts(cluster, expected), "the right counts", process)
        process.stop()
    return expected.total() / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--kills", type=int, default=3)
    options = parser.parse_args()
    lines = read_lines(options.words)
    with tempfile.TemporaryDirectory() as name, open_kafka(Path(name), benchmark=True) as servers:
        versions = {RELEASE_COMMIT: extract_release(Path(name)), "current": PROJECT_ROOT}

        def run(version, kill_count):
            application_id = f"w{uuid.uuid4().hex[:10]}"
            cluster = ApplicationCluster(servers, application_id, Path(name, application_id))
            try:
                return run_word_count(cluster, versions[version], lines, kill_count)
            finally:
                cluster.delete_topics()

        for version in versions:  # first, which also warms the broker up
            run(version, options.kills)
            print(f"{version}: exact counts after {options.kills} SIGKILLs", flush=True)
        rounds = [{version: run(version, 0) for version in versions} for _ in range(options.rounds)]
    medians = {}
    for version in versions:
        rates = [rates[version] for rates in rounds]
        medians[version] = statistics.median(rates)
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{version}: {medians[version]:,.0f} words/s (median of {len(rates)}, {spread})")
    print(f"current / {RELEASE_COMMIT}: {medians['current'] / medians[RELEASE_COMMIT]:.2f}")


if __name__ == "__main__":
    main()
