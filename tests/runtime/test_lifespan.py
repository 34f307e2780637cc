import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext

import pytest

from pystreams import Processor, StreamsBuilder
from pystreams.errors import ConfigError, ProcessingError, StreamsError, UnavailableError
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms


def build_topology(add_steps=lambda stream: stream.to("out")):
    builder = StreamsBuilder()
    add_steps(builder.stream("in"))
    return builder.build()


def test_an_async_lifespan_runs_in_one_task_on_the_loop_of_async_steps():
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append(("enter", asyncio.get_running_loop()))
        task = asyncio.current_task()
        yield
        await asyncio.sleep(0.01)
        events.append(("exit", task is asyncio.current_task()))

    async def call(key, value):
        events.append(("call", asyncio.get_running_loop()))

    topology = build_topology(lambda stream: stream.foreach_async(call))
    with TopologyTestDriver(topology, partitions=3, lifespan=lifespan) as driver:
        driver.input("in").pipe("a", 1)
    loop = events[0][1]
    assert events == [("enter", loop), ("call", loop), ("exit", True)]


def test_a_plain_lifespan_surrounds_the_processors_even_if_they_fail():
    events = []

    @contextmanager
    def lifespan():
        events.append(threading.current_thread())
        yield
        events.append("exit")

    class Failing(Processor):
        def init(self):
            events.append("init")

        def close(self):
            events.append("close")

    driver = TopologyTestDriver(build_topology(lambda s: s.process(Failing)), lifespan=lifespan)
    with pytest.raises(ProcessingError), driver:
        driver.input("in").pipe("a", 1)
    assert events == [threading.current_thread(), "init", "close", "exit"]


@asynccontextmanager
async def fail_to_enter():
    raise OSError("connection refused")
    yield


@asynccontextmanager
async def hang_on_entry():
    await asyncio.Event().wait()
    yield


@pytest.mark.parametrize(
    ("lifespan", "error", "message"),
    [
        (fail_to_enter, StreamsError, "lifespan failed to start.*connection refused"),
        (hang_on_entry, UnavailableError, "outage_timeout"),
        (lambda: iter([]), ConfigError, "contextmanager"),
        (nullcontext(), ConfigError, "a function that returns"),
    ],
)
def test_a_lifespan_that_cannot_be_entered_stops_the_app(lifespan, error, message):
    timeout = ms(20 if lifespan is hang_on_entry else 60_000)
    with pytest.raises(error, match=message):
        TopologyTestDriver(build_topology(), lifespan=lifespan, outage_timeout=timeout)


def test_an_exit_that_hangs_is_cancelled_and_logged(caplog):
    @asynccontextmanager
    async def lifespan():
        yield
        await asyncio.Event().wait()

    TopologyTestDriver(build_topology(), lifespan=lifespan, shutdown_timeout=ms(20)).close()
    assert "lifespan failed to close" in caplog.text
