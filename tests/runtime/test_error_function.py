"""`on_error` as a function."""

import pytest

from pystreams import DeadLetter, StreamsBuilder, TumblingWindows
from pystreams.errors import ConfigError, ProcessingError
from pystreams.testing import TopologyTestDriver
from tests.helpers import ms, values


def build_topology(*, is_repartitioned=False):
    builder = StreamsBuilder()
    stream = builder.stream("in").map_values(lambda value: value["n"], name="select")
    stream = stream.repartition() if is_repartitioned else stream
    stream.map_values(lambda number: 1 / number, name="invert").to("out")
    return builder.build()


def test_each_record_gets_the_policy_that_is_returned():
    policies = {KeyError: "skip", ZeroDivisionError: DeadLetter("zeros"), TypeError: "fail"}
    with TopologyTestDriver(build_topology(), on_error=lambda c: policies[type(c.error)]) as driver:
        assert driver.output("zeros").read() == []
        for value in ({}, {"n": 0}, {"n": 2}):
            driver.input("in").pipe("k", value)
        with pytest.raises(ProcessingError, match="offset 3: TypeError"):
            driver.input("in").pipe("k", {"n": "text"})
        assert values(driver) == [0.5]
        assert values(driver, "zeros") == [b'{"n":0}']
        assert driver.metrics()["rejected_records"] == {"select": 1, "invert": 1}


@pytest.mark.parametrize("is_repartitioned", [False, True])
def test_the_context_has_the_input_record(is_repartitioned):
    contexts, topology = [], build_topology(is_repartitioned=is_repartitioned)
    with TopologyTestDriver(topology, on_error=lambda c: contexts.append(c) or "skip") as driver:
        driver.input("in").pipe("k", {"n": 1})
        driver.input("in").pipe("k", {"n": 0}, timestamp=7, headers=[("h", b"v")])
    (context,) = contexts
    assert isinstance(context.error, ZeroDivisionError)
    assert (context.operator, context.topic, context.partition) == ("invert", "in", 0)
    assert (context.offset, context.timestamp, context.headers) == (1, 7, [("h", b"v")])
    assert (context.key, context.value) == (b"k", b'{"n":0}')


@pytest.mark.parametrize(
    ("choose_policy", "message"),
    [
        (lambda context: None, "on_error returned None, but must return"),
        (lambda context: context.missing, "on_error raised AttributeError"),
        (lambda context: DeadLetter("in"), "the app reads that topic"),
    ],
)
def test_a_faulty_function_stops_the_app_and_is_called_once(choose_policy, message):
    builder, offsets = StreamsBuilder(), []
    windowed = builder.stream("in").group_by_key()
    counts = windowed.windowed_by(TumblingWindows(ms(10), grace=ms(0)), emit="final").count()
    counts.to_stream().map_values(lambda count: count / 0).to("out")

    def on_error(context):
        offsets.append(context.offset)
        return choose_policy(context)

    with TopologyTestDriver(builder.build(), on_error=on_error) as driver:
        driver.input("in").pipe("k", 1, timestamp=0)
        with pytest.raises(ProcessingError, match=message):
            driver.input("in").pipe("k", 1, timestamp=20)
    assert offsets == [-1]


async def choose_later(context):
    return "skip"


@pytest.mark.parametrize("on_error", [lambda: "skip", choose_later, DeadLetter])
def test_an_unfit_function_is_refused_at_the_start(on_error):
    with pytest.raises(ConfigError, match="on_error"):
        TopologyTestDriver(build_topology(), on_error=on_error)
