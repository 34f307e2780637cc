"""Record `format1.msgpack.zst` again from the release: python -m tests.upgrade.record

Run it after changing `application.py` or `scenario.py`. It needs the repository's history.
"""

import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from tests.upgrade import scenario
from tests.upgrade.cluster import ApplicationCluster, open_kafka
from tests.upgrade.recording import RECORDING_PATH, RecordedMessage, RecordedTopic, Recording
from tests.upgrade.release import extract_release


def create_cluster(bootstrap_servers, directory):
    cluster = ApplicationCluster(bootstrap_servers, f"r{uuid.uuid4().hex[:10]}", directory)
    cluster.create_source_and_sink_topics()
    return cluster


def run_uninterrupted(cluster, release):
    cluster.send_stages(scenario.generate_stages())
    with cluster.start(release) as process:
        cluster.wait_for_output(process)
        process.stop()
    return cluster.read_output()


def run_halfway(cluster, release):
    """Leave a published and an open Parquet file, a state directory that lags the changelogs, and
    unread repartition records."""
    first, second, third = scenario.generate_stages()[: scenario.RECORDED_STAGE_COUNT]
    cluster.send_stages([first])
    with cluster.start(release) as process:
        cluster.wait_for_output(process)
        process.stop()
    cluster.send_stages([second])
    with cluster.start(release) as process:
        cluster.wait_for_output(process)
    cluster.send_stages([third])
    with cluster.start(release, "paused_application.py") as process:
        cluster.wait_for_output(process)


def capture_recording(cluster, expected_output):
    partition_counts = cluster.list_topics()
    settings, logs = cluster.get_topic_settings(partition_counts), cluster.read(partition_counts)

    def convert(m):
        return RecordedMessage(m.offset(), m.key(), m.value(), m.timestamp()[1], m.headers() or [])

    topics = {
        name: RecordedTopic(settings[name], [[*map(convert, logs[name, n])] for n in range(count)])
        for name, count in partition_counts.items()
    }
    # confluent-kafka reads past the end of offset metadata, so use the copies in the meta topic.
    group_offsets = {}
    for message in logs[f"{cluster.application_id}-meta", 1]:
        topic, _, partition = message.key().decode().split()
        offset, _, metadata = message.value().decode().partition(" ")
        group_offsets[topic, int(partition)] = (topic, int(partition), int(offset), metadata)
    assert {p: entry[2] for p, entry in group_offsets.items()} == cluster.get_group_offsets()
    # RocksDB's text log names the recording machine's directories.
    paths = [p for p in cluster.directory.glob("*/**/*") if not p.name.startswith("LOG")]
    return Recording(
        cluster.application_id,
        time.time_ns() // 1_000_000,
        cluster.get_identifiers(),
        topics,
        list(group_offsets.values()),
        {str(p.relative_to(cluster.directory)): p.read_bytes() for p in paths if p.is_file()},
        expected_output,
    )


def main():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        release = extract_release(directory / "release")
        servers = stack.enter_context(open_kafka(directory))
        uninterrupted, halfway = (create_cluster(servers, directory / name) for name in "ab")
        stack.callback(uninterrupted.delete_topics)
        stack.callback(halfway.delete_topics)
        expected_output = run_uninterrupted(uninterrupted, release)
        run_halfway(halfway, release)
        capture_recording(halfway, expected_output).save()
    print(f"wrote {RECORDING_PATH.name}: {RECORDING_PATH.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
