import time
from collections import Counter
from datetime import timedelta

from pystreams import Processor
from pystreams.errors import ConfigError, UnavailableError
from pystreams.state.rocks import Database
from tests.cluster.thread import await_balanced_assignment
from tests.cluster.topologies import count
from tests.helpers import wait_until

RECORDS = [(f"key{number}", 1) for number in range(200)]


def each_key(times):
    return {key: times for key, _ in RECORDS}


def test_tasks_that_stay_put_go_on_and_state_that_moved_is_deleted(fixture):
    events = Counter()

    class LifecycleCounter(Processor):
        def init(self):
            events["init"] += 1

        def process(self, record):
            self.context.forward(record.key, record.value)

        def close(self):
            events["close"] += 1

    def count_with_lifecycle_events(builder, name):
        stream = builder.stream(f"{name}.in").process_values(LifecycleCounter)
        stream.group_by_key().count(store="counts").to_stream().to(f"{name}.out")

    fixture.create(partitions=4)
    fixture.send(RECORDS)
    first = fixture.start(count_with_lifecycle_events, state_cleanup_delay=timedelta(0))
    fixture.await_processed(first)
    second = fixture.start(count_with_lifecycle_events, "b")
    await_balanced_assignment(first, second)
    fixture.send(RECORDS)
    fixture.await_processed(first, second)
    assert fixture.read_counts() == each_key(2)
    assert events == {"init": 6, "close": 2}

    kept = sorted(("counts", task.partition) for task in first.tasks)
    state_manager = first.app._runner.worker._state_manager
    wait_until(lambda: sorted(state_manager._store_partitions) == kept, "the clean-up", first)
    first.stop()
    database = Database(fixture.directory / "a" / fixture.name / "worker-0" / "rocksdb")
    assert database.list_partitions() == kept
    database.close()


def test_a_task_moves_only_once_its_new_instance_has_caught_up(fixture, held_restores, monkeypatch):
    monkeypatch.setattr("pystreams.runtime.assignment.assignor.ACCEPTABLE_LAG", 10)
    fixture.create()
    fixture.send(RECORDS)
    old = fixture.start(count)
    fixture.await_processed(old)
    held_restores.update({0, 1})
    new = fixture.start(count, "b")
    wait_until(lambda: new.assignment and new.assignment.warming, "a warm-up", old, new)
    fixture.send(RECORDS)
    fixture.await_processed(old, new)
    assert (len(old.tasks), len(new.tasks)) == (2, 0)

    held_restores.clear()
    await_balanced_assignment(old, new)
    fixture.send(RECORDS)
    fixture.await_processed(old, new)
    assert fixture.read_counts() == each_key(3)


def test_a_standby_takes_over_with_nothing_to_replay(fixture):
    fixture.create()
    one, other = (fixture.start(count, name, num_standby_replicas=1) for name in "ab")
    await_balanced_assignment(one, other)
    fixture.send(RECORDS)
    fixture.await_processed(one, other)

    def rows(instance):
        return len(list(instance.app.store("counts").all()))

    wait_until(lambda: rows(one) + rows(other) == len(RECORDS), "the stores to show the commits")
    theirs = rows(one)
    wait_until(
        lambda: other.sum_counter("restored_records") == theirs, "the standby to follow", other
    )

    one.stop()
    fixture.send(RECORDS)
    fixture.await_processed(other)
    assert fixture.read_counts() == each_key(2)
    assert other.sum_counter("restored_records") == theirs


def test_a_quick_restart_of_a_static_member_moves_nothing(fixture):
    def start(name):
        return fixture.start(count, name, instance_id=name, session_timeout=timedelta(minutes=2))

    fixture.create()
    staying, restarting = start("a"), start("b")
    await_balanced_assignment(staying, restarting)
    generation, tasks = staying.assignment.generation, restarting.tasks
    restarting.stop()
    fixture.send(RECORDS)
    restarted = start("b")
    fixture.await_processed(staying, restarted)
    assert fixture.read_counts() == each_key(1)
    assert (staying.assignment.generation, restarted.tasks) == (generation, tasks)

    duplicate = fixture.start(count, "c", instance_id="b")
    assert "Give each running instance its own" in restarted.await_failure(ConfigError)
    duplicate.await_state()


def test_ready_tasks_run_beside_a_restore_which_reports_its_progress(fixture, held_restores):
    fixture.create()
    fixture.send(RECORDS)
    first = fixture.start(count)
    fixture.await_processed(first)
    first.stop()

    held_restores.add(0)
    app = fixture.start(count, "b")
    fixture.send([("beside", 1)], partition=1)
    assert ("beside", 1) in fixture.await_output(len(RECORDS) + 1, app)
    assert app.app.state == "restoring"
    waiting, ready = sorted(app.app.restore_progress())
    assert (waiting.store, waiting.position, waiting.done, ready.done) == ("counts", 0, False, True)
    assert waiting.end > 0

    held_restores.clear()
    app.await_state()
    assert sum(each.records for each in app.app.restore_progress()) == len(RECORDS)


def test_repartition_records_are_purged_after_their_commit_only(fixture):
    is_down = True

    def call_service(key, value):
        if is_down and value == "third":
            raise UnavailableError("the service is down")

    def regrouped(builder, name):
        stream = builder.stream(f"{name}.in").select_key(lambda key, value: value)
        stream.repartition(name="values").peek(call_service).to(f"{name}.out")

    def purged():
        return sum(fixture.client.get_start_offsets(topic).values())

    fixture.create(partitions=1)
    fixture.send((None, value) for value in ("first", "second", "third"))
    app, topic = fixture.start(regrouped), f"{fixture.name}-values-repartition"
    fixture.await_output(2, app)
    wait_until(lambda: purged() >= 2, "a purge", app)
    time.sleep(1)
    assert [each.key for each in fixture.client.read(topic, decode=bytes)] == ["third"]
    is_down = False
    wait_until(
        lambda: purged() == sum(fixture.client.get_end_offsets(topic).values()),
        "the rest to go",
        app,
    )
    assert len(fixture.read_output()) == 3


def test_versions_with_different_tasks_never_run_side_by_side(fixture):
    def count_and_more(builder, name):
        builder.stream(f"{name}.other").group_by_key().count(store="more")
        count(builder, name)

    fixture.create(fixture.other)
    fixture.send(RECORDS)
    old = fixture.start(count)
    fixture.await_processed(old)
    new = fixture.start(count_and_more, "b")
    wait_until(
        lambda: len(new.tasks) == 4 and not old.tasks, "the new version to take over", old, new
    )
    fixture.send(RECORDS)
    fixture.await_processed(old, new)
    assert fixture.read_counts() == each_key(2)


def test_pausing_keeps_the_tasks_and_takes_no_input(fixture):
    fixture.create()
    app = fixture.start(count).await_state()
    app.app.pause()
    wait_until(lambda: app.app._runner.paused, "the pause", app)
    fixture.send(RECORDS)
    time.sleep(0.5)
    assert (fixture.read_output(), len(app.tasks)) == ([], 2)
    app.app.resume()
    fixture.await_processed(app)
    assert fixture.read_counts() == each_key(1)
