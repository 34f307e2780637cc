"""Timers, deduplication, batches and `lifespan` on Kafka."""

from contextlib import asynccontextmanager

from pystreams import Processor
from tests.helpers import ms

START = 1_704_067_200_000


class SilenceAlert(Processor):
    def process(self, record):
        if record.value == "wall":
            self.context.set_timer(self.context.wall_clock + 200, name="wall", clock="wall")
        else:
            self.context.set_timer(record.timestamp + 1000, name="stream")

    def on_timer(self, key, timestamp, name):
        self.context.forward(key, name)


def build_alerts(builder, name):
    stream = builder.stream(f"{name}.in").map_values_batch(list).repartition()
    stream.deduplicate(within=ms(500)).process_values(SilenceAlert).to(f"{name}.out")


def test_state_moves_to_another_instance(fixture):
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append("enter")
        yield
        events.append("exit")

    fixture.create()
    keys = [f"k{index}" for index in range(6)]
    fixture.send([(key, "stream", START) for key in keys])
    first = fixture.start(build_alerts, "a", lifespan=lifespan, stop_at="end")
    first.thread.join(120)
    first.stop()
    assert (fixture.read_output(), events) == ([], ["enter", "exit"])

    # The first record is a duplicate, or it would postpone its key's timer past the second.
    fixture.send([("k0", "stream", START + 500), ("last", "wall", START + 1000)])
    second = fixture.start(build_alerts, "b")
    expected = [*((key, "stream") for key in keys), ("last", "wall")]
    assert sorted(fixture.await_output(len(expected), second)) == expected
