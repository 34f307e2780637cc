"""Faults of an instance's process and state. Each verifies that it took effect."""

import resource
import shutil
import signal
import time
import uuid
from functools import partial

from tests.faults import fault_injection
from tests.faults.scenario import INSTANCE_INDEXES
from tests.helpers import DEADLINE, wait_until


def kill_at(step, scenario):
    instance = scenario.instances.pop(scenario.choose_instance())
    instance.call(fault_injection.signal_at_step, step, signal.SIGKILL, "killing")
    assert instance.wait() == -signal.SIGKILL, instance.output[-4000:]
    if scenario.random.random() < 0.3:  # the others take over before it restarts
        scenario.await_processed()


def suspend_at(step, scenario):
    instance, token = scenario.instances[scenario.choose_instance()], uuid.uuid4().hex
    instance.call(fault_injection.signal_at_step, step, signal.SIGSTOP, token)
    instance.await_line(token)
    wait_until(
        lambda: len(scenario.client.list_members(scenario.name)) < len(INSTANCE_INDEXES),
        "its session to end",
        interval=scenario.poll_interval,
    )
    # With an open transaction, it may also resume before the transaction timeout.
    if step == "sealed" or scenario.random.random() < 0.5:
        scenario.await_processed()
    instance.send_signal(signal.SIGCONT)
    wait_until(
        lambda: len(scenario.client.list_members(scenario.name)) == len(INSTANCE_INDEXES),
        "its return",
        instance,
        interval=scenario.poll_interval,
    )


def join_during_restore(scenario):
    restoring, joining = scenario.random.sample(INSTANCE_INDEXES, 2)
    scenario.stop_or_kill(joining)
    _restore_slowly(scenario, restoring)
    scenario.start(joining)


def leave_during_restore(scenario):
    restoring = scenario.choose_instance()
    _restore_slowly(scenario, restoring)
    scenario.stop_or_kill(scenario.choose_instance())


def delete_state(scenario):
    index = scenario.choose_instance()
    scenario.stop_or_kill(index)
    shutil.rmtree(scenario.state_dir(index))


def delete_state_in_use(scenario):
    index = scenario.choose_instance()
    _await_tables(scenario, index)
    deleted = scenario.state_dir(index).rename(scenario.directory / "doomed")
    shutil.rmtree(deleted, ignore_errors=True)
    _await_state_error(scenario, index)


def corrupt_state(kind, scenario):
    index = scenario.choose_instance()
    _await_tables(scenario, index)
    scenario.stop_or_kill(index)
    pattern, corrupt = CORRUPTIONS[kind]
    for file in sorted(scenario.state_dir(index).rglob(pattern)):
        if file.is_file():
            data = corrupt(file.read_bytes(), scenario.random)
            file.unlink()
            if data is not None:
                file.write_bytes(data)


def fill_disk(scenario):
    """Limit the size of the instance's files to 64 bytes."""
    index = scenario.choose_instance()
    resource.prlimit(scenario.instances[index].pid, resource.RLIMIT_FSIZE, (64, 64))
    _await_state_error(scenario, index)


def end_changelog_in_markers(scenario):
    """Restore from a changelog with nothing after its last record but an aborted transaction."""
    with scenario.traffic.paused():
        scenario.await_processed()
        time.sleep(1.1)  # so that the next write starts a segment, and all before it is compacted
        producer = scenario.client.create_producer(
            **{"transactional.id": f"{scenario.name}-intruder"}
        )
        producer.init_transactions(DEADLINE)
        producer.begin_transaction()
        for _, partition in scenario.client.get_end_offsets(scenario.compacted_topic):
            producer.produce(scenario.compacted_topic, b"never committed", b"ghost", partition)
        producer.flush(DEADLINE)
        producer.abort_transaction(DEADLINE)
        wait_until(partial(_is_compacted, scenario), "compaction", *scenario.watched, interval=1)
        for index in INSTANCE_INDEXES:
            scenario.instances.pop(index).stop()
            shutil.rmtree(scenario.state_dir(index))
        scenario.recover()


def outlive_tombstones(scenario):
    """Restart one instance alone, with rows whose tombstones were removed from the changelog."""
    index = scenario.choose_instance()
    scenario.instances.pop(index).stop()
    absent_from = scenario.client.get_end_offsets(scenario.compacted_topic)
    scenario.await_processed()

    def read_tombstones():
        records = scenario.client.read(scenario.compacted_topic, decode=bytes)
        missed = [
            r for r in records if r.offset >= absent_from[scenario.compacted_topic, r.partition]
        ]
        return {(r.partition, r.offset): r.key for r in missed if r.value is None}, records

    watched = wait_until(
        lambda: len(found := read_tombstones()[0]) > 50 and found, "tombstones", interval=1
    )

    def are_tombstones_removed():
        time.sleep(1)
        return len(set(watched.values()) - {record.key for record in read_tombstones()[1]}) > 5

    wait_until(are_tombstones_removed, "tombstones to be compacted away", *scenario.watched)
    for other in list(scenario.instances):
        scenario.instances.pop(other).stop()
    scenario.start(index).await_running()
    scenario.await_processed()


def expire_offsets(scenario):
    for index in INSTANCE_INDEXES:
        scenario.stop_or_kill(index)
    scenario.client.delete_group(scenario.name)  # as offsets.retention.minutes does
    assert not scenario.client.get_committed_offsets(scenario.name)


def _restore_slowly(scenario, index):
    scenario.instances.pop(index).stop()
    shutil.rmtree(scenario.state_dir(index))
    scenario.start(index, (fault_injection.delay_restores, 4)).await_line("half restored")


def _await_tables(scenario, index):
    wait_until(
        lambda: any(scenario.state_dir(index).rglob("*.sst")), "state on disk", *scenario.watched
    )


def _await_state_error(scenario, index):
    message = scenario.instances.pop(index).await_error_message()
    assert message.startswith("StateError"), message


def _is_compacted(scenario):
    keys = [record.key for record in scenario.client.read(scenario.compacted_topic, decode=bytes)]
    return len(keys) == len(set(keys))


def _overwrite_bytes(data, random):
    at = random.randrange(max(len(data) // 2, 1))
    return data[:at] + random.randbytes(16) + data[at + 16 :]


CORRUPTIONS = {
    "tables": ("*.sst", _overwrite_bytes),
    "missing-tables": ("*.sst", lambda data, random: None),
    "manifest": ("MANIFEST-*", lambda data, random: data[: random.randrange(len(data) + 1)]),
    "everything": ("*", lambda data, random: random.randbytes(len(data))),
}
