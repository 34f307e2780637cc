"""Schema serdes in keys, values and state, through the test driver."""

import uuid
from dataclasses import dataclass
from datetime import timedelta

import pytest

from pystreams import DeadLetter, StreamsBuilder, TumblingWindows, serdes
from pystreams.errors import (
    AccessError,
    ConfigError,
    CoPartitioningError,
    ProcessingError,
    UnavailableError,
)
from pystreams.serdes.registry import http
from pystreams.testing import TopologyTestDriver
from tests.serdes.protos import Line
from tests.serdes.samples import avro, record

KEY = record("Key", id="int")
KEY_WITH_DOC = {**KEY, "doc": "The same key under another id."}
V1 = record("Customer", name="string")
V2 = record("Customer", name="string", tier=("string", "basic"))
IDS = range(10)  # fewer than it takes to suspect a partitioner


@dataclass
class Total:
    orders: int = 0
    last: str | None = None


@pytest.fixture
def make():
    registry = serdes.InMemoryRegistry()
    return lambda schema=None, **options: avro(schema, registry=registry, **options)


def read_pairs(driver, topic="out"):
    return [(each.key, each.value) for each in driver.output(topic).read()]


def test_keys_values_and_state_survive_a_restart(make):
    builder = StreamsBuilder()
    (
        builder.stream("in", value_serde=make(V2))
        .group_by(lambda key, value: {"id": len(value["tier"])}, key_serde=make(KEY))
        .aggregate(
            Total,
            lambda key, value, total: Total(total.orders + 1, value["name"]),
            store="totals",
            value_serde=make(Total),
        )
        .to_stream()
        .to("out")
    )
    with TopologyTestDriver(builder.build(), partitions=3) as driver:
        driver.input("in", value_serde=make(V1)).pipe("a", {"name": "Ann"})
        driver.restart()
        driver.input("in").pipe("b", {"name": "Bo", "tier": "basic"})
        assert read_pairs(driver) == [({"id": 5}, Total(1, "Ann")), ({"id": 5}, Total(2, "Bo"))]
        assert driver.store("totals").get({"id": 5}) == Total(2, "Bo")
        assert list(driver.store("totals").all()) == [({"id": 5}, Total(2, "Bo"))]
    subjects = [each for each in make().registry.subjects() if "." not in each]
    assert subjects == ["in-value", "out-key", "out-value"]


def test_values_read_as_written_keep_their_schemas_through_forks_and_state(make):
    builder, serde = StreamsBuilder(), make()
    stream = builder.stream("in", key_serde=make(), value_serde=serde).repartition()
    stream.peek(lambda key, value: value.update(name="changed")).to("changed")
    stream.filter(lambda key, value: True).to_table(store="latest").to_stream().to("out")
    with TopologyTestDriver(builder.build(), partitions=3) as driver:
        for id, schema in enumerate((V1, V2, V1)):
            producer = driver.input("in", key_serde=make(KEY), value_serde=make(schema))
            producer.pipe({"id": id}, {"name": "Ann"})
        driver.restart()
        written = read_pairs(driver)
        assert [key for key, _ in written] == [{"id": 0}, {"id": 1}, {"id": 2}]
        assert [serde.schema_of(value).json for _, value in written] == [V1, V2, V1]
        assert {value["name"] for _, value in written} == {"Ann"}
        assert {value["name"] for _, value in read_pairs(driver, "changed")} == {"changed"}
        assert serde.schema_of(driver.store("latest").get({"id": 1})).json == V2


@pytest.mark.parametrize("schema", [KEY, None])
def test_final_window_results_have_their_avro_keys(make, schema):
    builder, second = StreamsBuilder(), timedelta(seconds=1)
    grouped = builder.stream("in", key_serde=make(schema)).group_by_key()
    windows = TumblingWindows(second, grace=timedelta(0))
    grouped.windowed_by(windows, emit="final").count().to_stream().to("out")
    with TopologyTestDriver(builder.build()) as driver:
        for timestamp, written in ((1, KEY), (2, KEY_WITH_DOC), (5000, KEY)):
            driver.input("in", key_serde=make(written)).pipe({"id": 1}, 0, timestamp=timestamp)
        assert read_pairs(driver) == [(({"id": 1}, 0, 1000), 2)]


def pipe_keys(driver, make, topic, schema, value):
    producer = driver.input(topic, key_serde=make(schema))
    for id in IDS:
        producer.pipe({"id": id}, value)


def build_join(make, schema, prepare=lambda side: side):
    builder = StreamsBuilder()
    table = prepare(builder.table("right", key_serde=make(schema and KEY_WITH_DOC)))
    stream = prepare(builder.stream("left", key_serde=make(schema)))
    stream.join(table, lambda left, right: left + right).to("out")
    return builder.build()


@pytest.mark.parametrize("schema", [KEY, None])
class TestEqualKeysUnderDifferentIds:
    @pytest.mark.parametrize("partitions", [1, 4])
    def test_they_join(self, make, schema, partitions):
        topology = build_join(
            make, schema, lambda side: side.repartition() if partitions > 1 else side
        )
        with TopologyTestDriver(topology, partitions=partitions) as driver:
            pipe_keys(driver, make, "right", KEY_WITH_DOC, "r")
            pipe_keys(driver, make, "left", KEY, "l")
            assert read_pairs(driver) == [({"id": id}, "lr") for id in IDS]

    def test_a_join_of_topics_that_place_them_apart_raises(self, make, schema):
        driver = TopologyTestDriver(build_join(make, schema), partitions=4)
        with pytest.raises(CoPartitioningError), driver:
            pipe_keys(driver, make, "right", KEY_WITH_DOC, "r")
            pipe_keys(driver, make, "left", KEY, "l")

    @pytest.mark.parametrize("partitions", [1, 4])
    def test_they_group(self, make, schema, partitions):
        builder = StreamsBuilder()
        stream = builder.stream("in", key_serde=make(schema))
        (stream.repartition() if partitions > 1 else stream).group_by_key().count(store="n")
        with TopologyTestDriver(builder.build(), partitions=partitions) as driver:
            pipe_keys(driver, make, "in", KEY, 0)
            pipe_keys(driver, make, "in", KEY_WITH_DOC, 0)
            assert [driver.store("n").get({"id": id}) for id in IDS] == [2] * len(IDS)

    def test_grouping_a_topic_that_places_them_apart_raises(self, make, schema):
        builder = StreamsBuilder()
        builder.stream("in", key_serde=make(schema)).group_by_key().count(store="n")
        driver = TopologyTestDriver(builder.build(), partitions=4)
        with pytest.raises(CoPartitioningError), driver:
            pipe_keys(driver, make, "in", KEY, 0)
            pipe_keys(driver, make, "in", KEY_WITH_DOC, 0)

    @pytest.mark.parametrize("produced", [KEY, KEY_WITH_DOC])
    def test_a_rekeyed_side_goes_where_the_producers_put_them(self, make, schema, produced):
        builder = StreamsBuilder()
        table = builder.table("right", key_serde=make(schema))
        stream = builder.stream("left").select_key(lambda key, value: {"id": value})
        stream.join(table, lambda left, right: right).to("out")
        with TopologyTestDriver(builder.build(), partitions=4) as driver:
            pipe_keys(driver, make, "right", produced, "r")
            for id in IDS:
                driver.input("left").pipe("k", id)
            assert read_pairs(driver) == [({"id": id}, "r") for id in IDS]
        assert make().registry.version("right-key").version == 1

    def test_a_foreign_key_finds_them(self, make, schema):
        builder = StreamsBuilder()
        right = builder.table("right", key_serde=make(schema))
        left = builder.table("left", key_serde=make(schema))
        left.join(right, lambda a, b: b, foreign_key=lambda id: {"id": id}).to_stream().to("out")
        with TopologyTestDriver(builder.build(), partitions=4) as driver:
            pipe_keys(driver, make, "right", KEY, "r")
            pipe_keys(driver, make, "left", KEY_WITH_DOC, 7)
            assert read_pairs(driver) == [({"id": id}, "r") for id in IDS]


def test_keys_with_different_fields_cannot_be_joined(make):
    builder = StreamsBuilder()
    table = builder.table("right", key_serde=make(record("Key", customer_id="int")))
    with pytest.raises(CoPartitioningError):
        builder.stream("left", key_serde=make(KEY)).join(table, max).to("out")
        builder.build()


@pytest.mark.parametrize("kind", ["json", "protobuf"])
def test_a_rekeyed_side_meets_keys_of_the_other_formats(kind):
    registry = serdes.InMemoryRegistry()
    serde, key_for = {
        "json": (serdes.JsonSchema({}, registry=registry), lambda id: {"z": id, "a": 0}),
        "protobuf": (serdes.Protobuf(Line, registry=registry), lambda id: Line(qty=id)),
    }[kind]
    builder = StreamsBuilder()
    stream = builder.stream("left").select_key(lambda key, id: key_for(id))
    stream.join(builder.table("right", key_serde=serde), lambda a, b: b).to("out")
    with TopologyTestDriver(builder.build(), partitions=4) as driver:
        for id in IDS:
            driver.input("right").pipe(key_for(id), id)
            driver.input("left").pipe("k", id)
        assert read_pairs(driver) == [(key_for(id), id) for id in IDS]


def test_a_value_that_does_not_fit_names_the_record_and_the_field(make):
    builder = StreamsBuilder()
    builder.stream("in").to("out", value_serde=make(V1))
    with pytest.raises(ProcessingError, match=r"offset 0.*field name: expected str, got int"):
        TopologyTestDriver(builder.build()).input("in").pipe("k", {"name": 1})


class TestRegistryFailures:
    DATA = b"\0\0\0\0\1\2"

    @pytest.fixture
    def driver(self, mock, monkeypatch):
        monkeypatch.setattr(http, "_INITIAL_BACKOFF_SECONDS", 0.001)
        mock.registry.register("in-value", serdes.Schema('"int"'))
        builder = StreamsBuilder()
        stream = builder.stream("in", value_serde=avro("int", registry=mock.url))
        stream.group_by_key().reduce(lambda a, b: a + b).to_stream().to("out")
        return TopologyTestDriver(builder.build(), on_error=DeadLetter("dead"))

    def pipe(self, driver, data=DATA, **options):
        driver.input("in", value_serde=serdes.Bytes()).pipe("k", data, **options)

    def read(self, driver, topic):
        return driver.output(topic, value_serde=serdes.Bytes()).read()

    @pytest.mark.parametrize("calls_before", [0, 1, 4], ids=["source", "store", "sink"])
    def test_an_outage_loses_nothing(self, driver, mock, calls_before):
        mock.script = [None] * calls_before + [503] * 1000
        with pytest.raises(UnavailableError):  # the driver does not wait
            self.pipe(driver)
        assert self.read(driver, "out") == []
        mock.script = []
        self.pipe(driver)
        assert [value for _, value in read_pairs(driver)] == [1, 2]
        assert self.read(driver, "dead") == []

    def test_refused_credentials_stop_the_app(self, driver, mock):
        mock.authorization = "something"
        with pytest.raises(AccessError):
            self.pipe(driver)

    def test_a_refused_schema_stops_the_app(self, driver, mock):
        mock.registry.register("out-value", serdes.Schema('"string"'))
        with pytest.raises(ConfigError, match="out-value"):
            self.pipe(driver)

    def test_an_unknown_id_is_dead_lettered(self, driver):
        self.pipe(driver, b"\0\0\0\0\x63\2")
        assert [each.value for each in self.read(driver, "dead")] == [b"\0\0\0\0\x63\2"]

    def test_a_schema_header_is_used_and_dropped(self, driver, mock):
        guid = uuid.uuid4()
        mock.guids[str(guid)] = 1
        headers = [("__value_schema_id", b"\1" + guid.bytes), ("trace", b"1")]
        self.pipe(driver, b"\2", headers=headers)
        (written,) = self.read(driver, "out")
        assert (written.value, written.headers) == (self.DATA, [("trace", b"1")])


def test_serdes_with_one_registry_and_different_schemas_are_not_interchangeable():
    registry, builder = serdes.InMemoryRegistry(), StreamsBuilder()
    texts, numbers = (
        builder.stream(name, value_serde=serdes.JsonSchema({"type": name}, registry=registry))
        for name in ("string", "integer")
    )
    texts.merge(numbers).to("out")
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("string").pipe("k", "a")
        driver.input("integer").pipe("k", 1)
        assert [record.value for record in driver.output("out").read()] == ["a", 1]
