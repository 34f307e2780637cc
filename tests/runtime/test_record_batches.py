"""Input is decoded in batches, which must not be observable."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from pystreams import DeadLetter, Processor, StreamsBuilder
from pystreams.errors import ProcessingError, UnavailableError
from pystreams.runtime.task.record_batch import RecordDecoder
from pystreams.serdes import Bytes, Json, String
from tests.helpers import pairs, values


class CountingSerde:
    """Decodes text, and raises the error that is registered for it."""

    def __init__(self, errors=()):
        self.errors = dict(errors)
        self.calls = Counter()

    def serialize(self, value, topic, *, is_key=False):
        return value.encode()

    def deserialize(self, data, topic, *, is_key=False):
        text = data.decode()
        self.calls[text] += 1
        if text in self.errors:
            raise self.errors[text]
        return text


@pytest.mark.parametrize("seed", range(4))
def test_each_bad_record_is_rejected_by_itself_and_decoded_once(make_driver, seed):
    rng, numbers = random.Random(seed), range(1000)
    stages = {
        n: rng.choice(("key", "value", "extractor", "negative", "operator"))
        for n in rng.sample(numbers, 150)
    }
    error_types = (ValueError, StopIteration)
    keys, texts = (
        CountingSerde({str(n): rng.choice(error_types)() for n in stages if stages[n] == part})
        for part in ("key", "value")
    )
    extracted = Counter()

    def extract(record):
        extracted[record.offset] += 1
        if stages.get(record.offset) == "extractor":
            raise KeyError("time")
        return -5 if stages.get(record.offset) == "negative" else record.timestamp

    builder = StreamsBuilder()
    stream = builder.stream("in", key_serde=keys, value_serde=texts, timestamp_extractor=extract)
    stream = stream.map_values(lambda text: int(text) // (stages.get(int(text)) != "operator"))
    stream.to("out", key_serde=String(), value_serde=Json())
    driver = make_driver(builder.build(), on_error=DeadLetter("dead"))
    with driver.backlog():
        for number in numbers:
            driver.input("in").pipe(str(number), str(number), timestamp=rng.randrange(100))
    assert values(driver) == [number for number in numbers if number not in stages]
    assert [int(value) for value in values(driver, "dead")] == sorted(stages)
    assert {*keys.calls.values(), *texts.calls.values(), *extracted.values()} == {1}


def test_an_outage_in_a_serde_stops_at_its_record(make_driver):
    serde, builder = CountingSerde({"70": UnavailableError("registry")}), StreamsBuilder()
    builder.stream("in", value_serde=serde).map_values(int).to("out", value_serde=Json())
    driver = make_driver(builder.build(), on_error="skip")
    with pytest.raises(UnavailableError), driver.backlog():
        for number in range(100):
            driver.input("in").pipe("key", str(number))
    assert (values(driver), serde.calls["71"]) == (list(range(70)), 0)
    serde.errors.clear()
    driver.input("in").pipe("key", "100")
    assert values(driver) == list(range(70, 101))


@pytest.mark.parametrize("seed", range(5))
def test_inputs_merge_by_timestamp_whatever_interrupts_a_run(make_driver, seed):
    class Interrupter(Processor):
        def process(self, record):
            if record.value % 7 == 0:
                self.context.commit()
            self.context.forward(record.key, record.value)
            assert record.value % 31

    rng, builder = random.Random(seed), StreamsBuilder()
    first, second, third = (builder.stream(topic) for topic in "abc")
    first.merge(second).merge(third).process(Interrupter).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    records = [(n // 3, rng.choices("abc", (8, 3, 1))[0], n) for n in range(1500)]
    with driver.backlog():
        for timestamp, topic, number in records:
            driver.input(topic).pipe("key", number, timestamp=timestamp)
    assert values(driver) == [number for _, _, number in sorted(records) if number % 31]


@pytest.mark.parametrize("is_rekeyed", [False, True])
def test_a_corrupt_records_timestamp_does_not_advance_a_joined_table(make_driver, is_rekeyed):
    builder = StreamsBuilder()
    orders = builder.stream("orders")
    if is_rekeyed:
        orders = orders.map(lambda key, order: (key, order))
    orders.join(builder.table("prices"), lambda order, price: price).to("out")
    driver = make_driver(builder.build(), partitions=2, on_error="skip")
    order_input = driver.input("orders", value_serde=Bytes())
    with driver.backlog():
        for timestamp in range(0, 100_000, 1000):
            driver.input("prices").pipe("key", timestamp, timestamp=timestamp)
            order_input.pipe("key", b"{}", timestamp=timestamp)
            if timestamp == 5000:
                order_input.pipe("key", b"{", timestamp=90_000)
    assert values(driver) == list(range(0, 100_000, 1000))


def test_batches_of_large_values_are_short(make_driver, monkeypatch):
    sizes, decode = [], RecordDecoder.decode

    def record_size(decoder, records, order_times):
        sizes.append(sum(len(record.value) for record in records))
        return decode(decoder, records, order_times)

    monkeypatch.setattr(RecordDecoder, "decode", record_size)
    builder = StreamsBuilder()
    builder.stream("in", value_serde=Bytes()).foreach(lambda key, value: None)
    driver = make_driver(builder.build(), partitions=200)
    with driver.backlog():
        for _ in range(300):
            driver.input("in").pipe("key", bytes(10_000))
    assert sum(sizes) == 3_000_000
    assert 200 * max(sizes) <= 8 << 20


def build_extracting_topology(timestamp):
    builder = StreamsBuilder()
    builder.stream("in", timestamp_extractor=lambda record: timestamp).to("out")
    return builder.build()


def test_an_extractor_may_return_a_datetime(make_driver):
    driver = make_driver(build_extracting_topology(datetime(2024, 1, 1, 0, 0, 0, 123_999, UTC)))
    driver.input("in").pipe("key", 1)
    assert [record.timestamp for record in driver.output("out").read()] == [1_704_067_200_123]


@pytest.mark.parametrize(
    ("timestamp", "message"),
    [(1_704_067_200, "epoch seconds"), (datetime(2024, 1, 1), "no time zone"), (1.5, "a float")],
)
def test_an_ambiguous_extracted_timestamp_is_a_bad_record(make_driver, timestamp, message):
    driver = make_driver(build_extracting_topology(timestamp))
    with pytest.raises(ProcessingError, match=message):
        driver.input("in").pipe("key", 1)
    assert pairs(driver) == []
