"""The recording is migrated on the memory transport, with a crash at each step in turn."""

import itertools

import pytest

from pystreams.errors import AccessError, UpgradeError
from pystreams.runtime.restoration.migrations import fenced_writer, redo_log
from pystreams.runtime.worker.processing_loop import ProcessingLoop
from pystreams.transport.memory import MemoryTransport
from tests.upgrade import scenario
from tests.upgrade.application import ApplicationBuilder

STAGES = scenario.generate_stages()
REDO_LOG_TOPIC = "app-format2-migration-repartition"


class Crash(BaseException):
    pass


class CrashInjector:
    """Raises `Crash` after the fenced producer's `remaining_count` next sends and commits."""

    def __init__(self, monkeypatch):
        self.remaining_count = None
        create_producer = MemoryTransport.create_producer

        async def create_crashing_producer(transport, *arguments):
            producer = await create_producer(transport, *arguments)
            if not hasattr(transport, "has_fenced_producer"):  # a worker creates that one first
                transport.has_fenced_producer = True
                producer.send, producer.commit = map(self._wrap, (producer.send, producer.commit))
            return producer

        monkeypatch.setattr(MemoryTransport, "create_producer", create_crashing_producer)

    def _wrap(self, operation):
        async def run_then_crash(*arguments):
            result = await operation(*arguments)
            if self.remaining_count is not None:
                self.remaining_count -= 1
                if self.remaining_count == 0:
                    raise Crash
            return result

        return run_then_crash


@pytest.fixture
def topology(memory_cluster, recording):
    recording.install(memory_cluster, with_state_directory=True)
    return ApplicationBuilder("app", memory_cluster.directory).build()


def finish_and_check(cluster, recording, topology, **settings):
    cluster.produce(scenario.build_records("app", STAGES[scenario.RECORDED_STAGE_COUNT :]))
    cluster.run(topology, **settings)
    assert cluster.read_output() == recording.expected_output
    assert scenario.read_parquet_ids(cluster.directory) == scenario.list_order_ids(STAGES)
    assert REDO_LOG_TOPIC not in cluster.broker.topics


def get_phase(cluster):
    manifest = cluster.read_manifest()
    return "converting" if manifest["format"] == 1 else manifest["migration"] and "applying"


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_crash_after_every_send_and_commit(
    memory_cluster, recording, topology, guarantee, monkeypatch
):
    monkeypatch.setattr(redo_log, "MAX_BATCH_RECORDS", 2000)
    injector, crash_counts = CrashInjector(monkeypatch), {}
    while phase := get_phase(memory_cluster):
        injector.remaining_count = crash_counts[phase] = crash_counts.get(phase, 0) + 1
        instance = f"other-{injector.remaining_count}" if injector.remaining_count % 2 else "state"
        with pytest.raises(Crash):
            memory_cluster.run(topology, instance, processing_guarantee=guarantee)
    assert crash_counts["converting"] >= 4
    assert crash_counts["applying"] >= 8
    injector.remaining_count = None
    finish_and_check(memory_cluster, recording, topology, processing_guarantee=guarantee)


def test_partial_redo_log_of_an_earlier_attempt_is_ignored(
    memory_cluster, recording, topology, monkeypatch
):
    def append_then_crash(log, records, append=redo_log.RedoLog.append):
        yield from append(log, records)
        if log.written.record_count > 1000:
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(redo_log.RedoLog, "append", append_then_crash)
        memory_cluster.run(topology)
    assert memory_cluster.read(REDO_LOG_TOPIC)
    finish_and_check(memory_cluster, recording, topology)


def test_deleted_redo_log_is_reported(memory_cluster, topology, monkeypatch):
    CrashInjector(monkeypatch).remaining_count = 4
    with pytest.raises(Crash):
        memory_cluster.run(topology)
    memory_cluster.broker.delete_topic(REDO_LOG_TOPIC)
    with pytest.raises(UpgradeError, match=f"{REDO_LOG_TOPIC}' has 0 of the .* records"):
        memory_cluster.run(topology)


def test_missing_permission_names_the_remedy_which_works(
    memory_cluster, recording, topology, monkeypatch
):
    async def deny(transport, configs):
        if configs:
            raise AccessError("Cannot alter the configs.")

    monkeypatch.setattr(MemoryTransport, "alter_topic_configs", deny)
    offsets = dict(memory_cluster.broker.group("app").offsets)
    with pytest.raises(
        AccessError, match=r"app-text-inner-left-changelog.*cleanup\.policy=compact"
    ):
        memory_cluster.run(topology)
    assert get_phase(memory_cluster) == "converting"
    assert memory_cluster.broker.group("app").offsets == offsets
    for name, topic in memory_cluster.broker.topics.items():
        if name.endswith("-changelog"):
            topic.config["cleanup.policy"] = "compact"
    finish_and_check(memory_cluster, recording, topology)


def test_local_state_supplies_what_time_retention_has_deleted(memory_cluster, recording, tmp_path):
    checkpoints = recording.install(memory_cluster, with_state_directory=True)
    deleted_count = 0
    for (topic, number), offset in checkpoints.items():
        if memory_cluster.broker.topics[topic].config["cleanup.policy"] == "compact,delete":
            memory_cluster.list_logs(topic)[number].purge(offset)
            deleted_count += offset
    assert deleted_count > 1000
    finish_and_check(memory_cluster, recording, ApplicationBuilder("app", tmp_path).build())


def test_no_format1_entry_or_retention_remains(memory_cluster, recording, topology):
    """After the last records, all earlier windows have expired."""
    finish_and_check(memory_cluster, recording, topology)
    for store in ("text-tumbling-update", "object-sliding-final", "object-outer-left"):
        topic = f"app-{store}-changelog"
        assert memory_cluster.broker.topics[topic].config["cleanup.policy"] == "compact"
        latest = {(r.partition, r.key): r.value for r in memory_cluster.read(topic)}
        assert len(latest) > 50
        assert sum(value is not None for value in latest.values()) <= 30


def test_manifest_overwritten_by_a_starting_release_is_not_migrated_twice(
    memory_cluster, recording, topology
):
    release_manifest = memory_cluster.list_logs("app-meta")[0].records[-1]
    memory_cluster.run(topology)
    memory_cluster.produce([("app-meta", 0, b"manifest", release_manifest.value, 0, [])])
    finish_and_check(memory_cluster, recording, topology)


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_zombie_writes_nothing_after_another_member_has_migrated(
    memory_cluster, recording, topology, guarantee, monkeypatch
):
    def stall_then_batch(records):
        batches = list(redo_log.batch_records(records))
        monkeypatch.undo()
        finish_and_check(
            memory_cluster, recording, topology, instance="other", processing_guarantee=guarantee
        )
        record_counts.append(count_records())
        return batches

    def count_records():
        changelog = memory_cluster.read("app-object-count-changelog")
        return len(changelog), len(memory_cluster.read("app.output"))

    record_counts = []
    monkeypatch.setattr(fenced_writer, "batch_records", stall_then_batch)
    memory_cluster.run(topology, processing_guarantee=guarantee)
    assert record_counts == [count_records()]


def test_rebalances_do_not_restart_the_migration(memory_cluster, topology, monkeypatch, caplog):
    def run_then_rebalance(loop, run_once=ProcessingLoop.run_once, **options):
        is_busy = run_once(loop, **options)
        if loop.migration and next(iterations) % 3 == 0:
            loop._member.request_rebalance()
        return is_busy

    iterations = itertools.count()
    monkeypatch.setattr(ProcessingLoop, "run_once", run_then_rebalance)
    with caplog.at_level("INFO"):
        memory_cluster.run(topology)
    assert memory_cluster.broker.group("app").generation > 50
    assert caplog.text.count("converting the state") == caplog.text.count("migrated to") == 1
