"""Users' own sinks, in the test driver and on Kafka."""

import asyncio
import threading

import pytest

from pystreams import Sink, StreamsBuilder
from pystreams.errors import ProcessingError, TopologyError, UnavailableError
from pystreams.testing import TopologyTestDriver
from tests.helpers import DEADLINE, wait_until


class RecordingSink(Sink):
    def __init__(self, calls, resume_offset=None):
        self.calls, self.resume_offset = calls, resume_offset

    def open(self, context):
        self.calls.append(("open", context.partition))
        return self.resume_offset

    def write(self, records):
        self.calls.append([record.value for record in records])

    def close(self):
        self.calls.append("close")


class AsyncRecordingSink(RecordingSink):
    async def open(self, context):
        return super().open(context)

    async def write(self, records):
        await asyncio.sleep(0)
        super().write(records)

    async def close(self):
        super().close()


def create_driver(factory, max_batch_size=100, **settings):
    builder = StreamsBuilder()
    builder.stream("in").to_sink(factory, max_batch_size=max_batch_size)
    return TopologyTestDriver(builder.build(), **settings)


@pytest.mark.parametrize("sink_class", [RecordingSink, AsyncRecordingSink])
def test_a_sink_is_opened_given_batches_and_closed(sink_class):
    calls = []
    with create_driver(lambda: sink_class(calls), max_batch_size=2) as driver, driver.backlog():
        for value in (1, 2, None, 4, 5):
            driver.input("in").pipe(None, value)
    assert calls == [("open", 0), [1, 2], [None, 4], [5], "close"]


def test_each_partition_has_a_sink_with_its_keys_in_order():
    sinks = []

    class PartitionSink(Sink):
        def open(self, context):
            self.partition, self.records = context.partition, []
            sinks.append(self)

        def write(self, records):
            self.records += records

    with create_driver(PartitionSink, partitions=3) as driver:
        for number in range(30):
            driver.input("in").pipe(f"k{number % 7}", number, timestamp=5, headers=[("h", b"v")])
    assert sorted(sink.partition for sink in sinks) == [0, 1, 2]
    assert sum(len({record.key for record in sink.records}) for sink in sinks) == 7
    for sink in sinks:
        values = [record.value for record in sink.records]
        assert values == sorted(values)
        for record in sink.records:
            assert (record.partition, record.timestamp) == (sink.partition, 5)
            assert record.headers == [("h", b"v")]


def test_a_sink_sees_no_result_of_a_rejected_record():
    calls, builder = [], StreamsBuilder()
    stream = builder.stream("in")
    stream.to_sink(lambda: RecordingSink(calls))
    stream.map_values(lambda number: 1 / number).to("out")
    with TopologyTestDriver(builder.build(), on_error="skip") as driver:
        driver.input("in").pipe("k", 0)
        driver.input("in").pipe("k", 1)
    assert calls == [("open", 0), [1], "close"]


def test_a_failed_attempt_cannot_change_the_records_of_the_next():
    written = []

    class MutatingSink(Sink):
        def write(self, records):
            written.extend([1 / record.value.pop("n") for record in records])

    with create_driver(MutatingSink, on_error="skip") as driver, driver.backlog():
        for number in (1, 2, 0, 4):
            driver.input("in").pipe("k", {"n": number})
    assert written == [1, 0.5, 0.25]


@pytest.mark.parametrize("error_type", [UnavailableError, ConnectionResetError, TimeoutError])
def test_an_outage_never_rejects_a_record(error_type):
    calls, errors = [], [error_type("down")]

    class FailingSink(RecordingSink):
        def write(self, records):
            if errors:
                raise errors.pop()
            super().write(records)

    with create_driver(lambda: FailingSink(calls), on_error="skip") as driver:
        with pytest.raises(UnavailableError, match="down"):
            driver.input("in").pipe("k", 1)
        driver.input("in").pipe("k", 2)
    assert [value for call in calls[1:-1] for value in call] == [1, 2]


@pytest.mark.parametrize(
    ("offset", "message"), [(7, "resume at offset 7, but the partition ends at 0"), ("0", "'0'")]
)
def test_an_invalid_resume_offset_is_refused(offset, message):
    with pytest.raises(ProcessingError, match=message):
        create_driver(lambda: RecordingSink([], offset), on_error="skip")


def test_invalid_factories_are_refused():
    with pytest.raises(TopologyError, match="is not callable"):
        create_driver(RecordingSink([]))
    with pytest.raises(TopologyError, match="implements write"):
        create_driver(Sink, on_error="skip")
    with pytest.raises(TopologyError, match="max_batch_size"):
        create_driver(Sink, max_batch_size=0)


def test_a_blocked_sink_holds_up_no_other_task(fixture):
    calls, is_released = [], threading.Event()

    class BlockedSink(RecordingSink):
        def write(self, records):
            assert is_released.wait(DEADLINE)
            super().write(records)

    def topology(builder, name):
        stream = builder.stream(fixture.source)
        stream.to_sink(lambda: BlockedSink(calls), max_batch_size=10, name="slow")
        stream.to(fixture.sink)

    fixture.create(partitions=1)
    app = fixture.start(topology)
    for start in (0, 20):
        fixture.send(("k", number) for number in range(start, start + 20))
        fixture.await_output(start + 20, app)
    sink_partition = (f"{fixture.name}-slow-repartition", 0)
    assert fixture.client.get_committed_offsets(fixture.name).get(sink_partition, 0) == 0
    is_released.set()
    fixture.await_processed(app)
    app.stop()
    assert [value for call in calls[1:-1] for value in call] == list(range(40))
    assert calls[-1] == "close"


def test_stop_at_waits_for_a_slow_sink(fixture):
    calls = []

    class SlowSink(AsyncRecordingSink):
        async def write(self, records):
            await asyncio.sleep(0.2)
            await super().write(records)

    def topology(builder, name):
        builder.stream(fixture.source).to_sink(lambda: SlowSink(calls), max_batch_size=2)

    fixture.create(partitions=1)
    fixture.send(("k", number) for number in range(6))
    app = fixture.start(topology, stop_at="end")
    app.thread.join(DEADLINE)
    assert app.error is None
    assert calls == [("open", 0), [0, 1], [2, 3], [4, 5], "close"]


def test_an_outage_is_retried_and_a_call_has_a_deadline(fixture):
    calls, errors, is_released = [], [ConnectionError("down")], threading.Event()

    class FailingSink(RecordingSink):
        def write(self, records):
            if errors:
                raise errors.pop()
            if records[0].value == "block":
                is_released.wait(DEADLINE)
            super().write(records)

    def topology(builder, name):
        builder.stream(fixture.source).to_sink(lambda: FailingSink(calls))

    fixture.create(partitions=1)
    fixture.send([("k", "first")])
    app = fixture.start(topology, on_error="skip")
    wait_until(lambda: ["first"] in calls, "the retry", app)
    (writer,) = (
        task._writer
        for task in app.app._runner.worker.loop.task_manager.running.values()
        if task.id.sub_topology == 1
    )
    writer._timeout = 0.1  # a short outage_timeout would also apply to the broker
    fixture.send([("k", "block")])
    wait_until(lambda: app.app._runner.worker.loop is None, "the app to stop")
    is_released.set()
    assert "did not return within outage_timeout" in app.await_failure(UnavailableError)
