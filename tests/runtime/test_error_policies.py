import re
import time

import pytest

from pystreams import DeadLetter, Processor, StreamsBuilder, TumblingWindows, serdes
from pystreams.errors import ConfigError, ProcessingError, UnavailableError
from tests.helpers import ms, pairs, values


def invert(value):
    return 1 / value


@pytest.fixture
def topology():
    builder = StreamsBuilder()
    stream = builder.stream("in")
    stream.group_by_key().count(store="counts").to_stream().to("counts")
    stream.map_values(invert, name="invert").to("out")
    return builder.build()


def test_a_raising_function_is_named_with_its_record_and_frame(driver):
    with pytest.raises(ProcessingError) as caught, driver.backlog():
        for value in (1, 0, 2):
            driver.input("in").pipe("k", value)
    error = caught.value
    assert (error.operator, error.topic, error.partition, error.offset) == ("invert", "in", 0, 1)
    assert isinstance(error.__cause__, ZeroDivisionError)
    assert __file__ in str(error)
    assert "return 1 / value" in str(error)
    assert (values(driver), driver.store("counts").get("k")) == ([1.0], 1)
    with pytest.raises(ProcessingError, match="offset 1"):
        driver.restart()


def test_an_undecodable_record_is_named(driver):
    with pytest.raises(ProcessingError, match=r"SOURCE.*topic 'in', partition 0, offset 0"):
        driver.input("in", value_serde=serdes.Bytes()).pipe("k", b"{not json")


def test_deep_nesting_is_a_bad_record(driver):
    with pytest.raises(ProcessingError, match="offset 0"):
        driver.input("in", value_serde=serdes.Bytes()).pipe("k", b"[" * 500_000)


def test_a_skipped_record_leaves_no_state_or_output(make_driver, topology):
    driver = make_driver(topology, on_error="skip")
    with driver.backlog():
        for key, value in [("k", 1), ("k", 0), ("new", 0), ("k", 2)]:
            driver.input("in").pipe(key, value)
    driver.restart()
    assert (values(driver), values(driver, "counts")) == ([1.0, 0.5], [1, 2])
    assert list(driver.store("counts").all()) == [("k", 2)]
    assert driver.metrics()["rejected_records"] == {"invert": 2}


def test_a_dead_letter_has_the_bytes_read_and_the_error(make_driver, topology):
    driver = make_driver(topology, on_error=DeadLetter("dead"))
    driver.input("in", value_serde=serdes.Bytes()).pipe(
        "k", b" 0", timestamp=5, headers=[("a", b"")]
    )
    (letter,) = driver.output("dead").read()
    assert (letter.key, letter.value, letter.timestamp) == (b"k", b" 0", 5)
    headers = {name.removeprefix("__streams.errors."): value for name, value in letter.headers}
    assert b"1 / value" in headers.pop("stacktrace")
    assert headers == {
        "a": b"",
        "exception": b"builtins.ZeroDivisionError",
        "message": b"division by zero",
        "topic": b"in",
        "partition": b"0",
        "offset": b"0",
        "operator": b"invert",
    }


@pytest.mark.parametrize(("bad_every", "stops"), [(1, True), (3, False)])
def test_the_share_of_rejected_records_is_limited(make_driver, topology, bad_every, stops):
    driver = make_driver(topology, on_error="skip")
    try:
        with driver.backlog():
            for number in range(3300):
                driver.input("in").pipe("k", number % bad_every)
    except ProcessingError as error:
        assert stops and "max_rejected_share" in str(error)
    else:
        assert not stops


def windowed(emit="update", after=lambda stream: stream):
    builder = StreamsBuilder()
    stream = builder.stream("in")
    counts = (
        stream.group_by_key().windowed_by(TumblingWindows(ms(10), grace=ms(0)), emit=emit).count()
    )
    after(counts.to_stream()).to("out")
    stream.map_values(invert)
    return builder.build()


@pytest.mark.parametrize(
    ("value", "timestamp"),
    [(0, 1000), (1, -1), (1, int(time.time() * 1000) + 86_400_000)],
    ids=["raising", "negative", "far ahead"],
)
def test_a_rejected_record_moves_no_clock(make_driver, value, timestamp):
    driver = make_driver(windowed(), on_error="skip")
    for record_value, record_time in [(1, 1), (value, timestamp), (1, 2)]:
        driver.input("in").pipe("k", record_value, timestamp=record_time)
    assert values(driver) == [1, 2]


def test_a_window_whose_emission_raises_is_rejected_alone(make_driver):
    def check(stream):
        return stream.peek(lambda window, count: invert(window.key != "bad"))

    driver = make_driver(windowed("final", check), on_error=DeadLetter("dead"))
    for key, timestamp in [("a", 0), ("bad", 1), ("c", 2), ("d", 10), ("e", 20)]:
        driver.input("in").pipe(key, 1, timestamp=timestamp)
    assert [window.key for window, _ in pairs(driver)] == ["a", "c", "d"]
    assert pairs(driver, "dead") == [(b"bad", b"1")]


def test_a_timer_that_raises_is_rejected_alone(make_driver):
    class Ticker(Processor):
        def init(self):
            self.context.schedule(ms(10), self.tick)

        def tick(self, now):
            self.context.forward("tick", now)
            invert(now - 10)

        def process(self, record):
            self.context.forward(record.key, record.value)

    builder = StreamsBuilder()
    builder.stream("in").process(Ticker).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    for timestamp in (10, 11, 20):
        driver.input("in").pipe("k", "record", timestamp=timestamp)
    assert values(driver) == ["record", "record", "record", 20]


@pytest.mark.parametrize("into_store", [False, True])
def test_an_oversized_result_is_blamed_on_its_record(make_driver, into_store):
    builder = StreamsBuilder()
    large = builder.stream("in").map_values(lambda size: "x" * size)
    large.to_table() if into_store else large.to("out")
    with pytest.raises(
        ProcessingError, match=r"offset 0: RecordTooLargeError.*max\.message\.bytes"
    ):
        make_driver(builder.build()).input("in").pipe("k", 2_000_000)


def test_an_unwritable_key_names_the_remedy(make_driver):
    builder = StreamsBuilder()
    builder.stream("in").group_by(lambda key, value: value).count()
    with pytest.raises(ProcessingError, match=r"key of type int.*key_serde="):
        make_driver(builder.build()).input("in").pipe("k", 5)


def test_an_outage_is_retried_and_never_dead_lettered(make_driver):
    failures = [UnavailableError("the registry is away")]

    def call(value):
        if failures:
            raise failures.pop()
        return value

    builder = StreamsBuilder()
    builder.stream("in").map_values(call).to("out")
    driver = make_driver(builder.build(), on_error=DeadLetter("dead"))
    with pytest.raises(UnavailableError):
        driver.input("in").pipe("k", 1)
    driver.input("in").pipe("k", 2)
    assert (values(driver), values(driver, "dead")) == ([1, 2], [])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"on_error": "ignore"}, "on_error must be"),
        ({"commit_interval": 100}, "timedelta"),
        ({"application_id": "../up"}, "application_id must be"),
        ({"comit_interval": ms(1)}, "did you mean 'commit_interval'"),
    ],
)
def test_bad_settings(make_driver, topology, settings, message):
    with pytest.raises(ConfigError, match=message):
        make_driver(topology, **settings)


def test_a_pattern_does_not_read_the_dead_letters(make_driver):
    builder = StreamsBuilder()
    builder.stream(re.compile("orders.*")).map_values(invert).to("out")
    driver = make_driver(builder.build(), on_error=DeadLetter("orders-dead"))
    driver.input("orders").pipe("k", 0)
    assert values(driver, "orders-dead") == [b"0"]
