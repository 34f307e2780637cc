"""The current code continues what the release began, and the output is an uninterrupted run's."""

import signal
import time

import pytest

from tests.helpers import wait_until
from tests.upgrade import scenario
from tests.upgrade.release import extract_release, is_release_available

STAGES = scenario.generate_stages()
REMAINING_STAGES = STAGES[scenario.RECORDED_STAGE_COUNT :]


def finish_and_check(cluster, recording, *processes):
    cluster.wait_for_output(*processes, expected=recording.expected_output)
    for process in processes:
        process.stop()
    assert cluster.read_output() == recording.expected_output
    assert scenario.read_parquet_ids(cluster.directory) == scenario.list_order_ids(STAGES)


def test_recording_stops_in_the_middle(recording, tmp_path):
    topics = recording.topics
    assert all(
        any(topic.partitions) for topic in topics.values() if "compact" in str(topic.settings)
    )
    unread_topics = {
        topic.removeprefix(f"{recording.application_id}-")
        for topic, number, offset, _ in recording.group_offsets
        if any(message.offset >= offset for message in topics[topic].partitions[number])
    }
    assert {"object-orders-repartition", "text-regroup-repartition"} <= unread_topics
    assert any(name.endswith(".sst") for name in recording.files)
    for name, content in recording.files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert scenario.read_parquet_ids(tmp_path) == scenario.list_order_ids(STAGES[:1])


@pytest.mark.parametrize("with_state_directory", [True, False])
def test_upgrade_continues_the_output(cluster, recording, with_state_directory):
    recording.install(cluster, with_state_directory=with_state_directory)
    cluster.send_stages(REMAINING_STAGES)
    with cluster.start() as process:
        finish_and_check(cluster, recording, process)


def test_upgrade_continues_after_sigkill(cluster, recording):
    recording.install(cluster, with_state_directory=True)
    for message in ("converting the state", "migrating to format 2: writing"):
        with cluster.start() as process:
            process.wait_for_log(message)
    for stage in REMAINING_STAGES[:-1]:
        cluster.send_stages([stage])
        with cluster.start() as process:
            cluster.wait_for_next_commit(process)
    cluster.send_stages(REMAINING_STAGES[-1:])
    with cluster.start() as process:
        finish_and_check(cluster, recording, process)


def test_instances_with_standbys_start_together(cluster, recording):
    recording.install(cluster, with_state_directory=True)
    cluster.send_stages(REMAINING_STAGES[:1])
    with cluster.start() as first, cluster.start(instance="other") as second:
        cluster.wait_for_input_commit(first, second)
        assert (first.log + second.log).count("migrated to format 2") == 1
        wait_until(lambda: all("state running" in p.log for p in (first, second)), "both to run")
        first.kill()
        # A running task could read the orders before the prices have been written.
        second.send_signal(signal.SIGSTOP)
        time.sleep(1)  # until the broker has answered its pending fetch
        cluster.send_stages(REMAINING_STAGES[1:])
        second.send_signal(signal.SIGCONT)
        finish_and_check(cluster, recording, second)


@pytest.mark.skipif(not is_release_available(), reason="needs the repository's history")
def test_rolling_upgrade_beside_the_release(cluster, recording, tmp_path):
    recording.install(cluster, with_state_directory=True)
    with cluster.start(extract_release(tmp_path)) as old:
        old.wait_for_log("state running")
        with cluster.start(instance="new") as new:
            # The release keeps all tasks for as long as it is a member.
            new.wait_for_log("waiting for older members to stop")
            cluster.send_stages(REMAINING_STAGES[:1])
            cluster.wait_for_input_commit(old, new)
            assert "migrating" not in new.log

            old.send_signal(signal.SIGSTOP)  # until its session has expired
            new.wait_for_log("migrated to format 2")
            cluster.send_stages(REMAINING_STAGES[1:2])
            cluster.wait_for_input_commit(new)
            new.stop()

        # Left alone, it is given all tasks, but must not run them on the migrated state.
        cluster.send_stages(REMAINING_STAGES[2:])
        old.send_signal(signal.SIGCONT)
        assert wait_until(lambda: old.exit_status, "the release to exit") == 1
        assert "committed by a newer pystreams" in old.log
    with cluster.start() as process:  # on the release's state directory
        finish_and_check(cluster, recording, process)
