"""Keys, values, paging and placement, with no broker."""

import json
import math
import random
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pydantic
import pytest
from google.protobuf.type_pb2 import EnumValue

from pystreams import Processor, StreamsBuilder, TumblingWindows, Windowed, serdes, stores
from pystreams.runtime.queries.key_locator import KeyLocator
from pystreams.serdes.base import get_codec
from pystreams.testing import TopologyTestDriver
from pystreams.web import query_request, reads
from pystreams.web.values import get_key_notation, parse_key, to_json

PARTITIONS = 4
DAY = timedelta(days=1)
REGISTRY = serdes.InMemoryRegistry()


@dataclass(frozen=True)
class Stay:
    hotel: uuid.UUID
    night: date
    room: bytes | None


class Guest(pydantic.BaseModel):
    name: str
    born: date


STAY = Stay(uuid.UUID(int=7), date(2026, 5, 1), b"\xff")


@pytest.mark.parametrize(
    ("serde", "key"),
    [
        (serdes.String(), "007"),
        (serdes.Bytes(), b"\xff\xfe/\x00"),
        (serdes.Long(), -(2**63)),
        (serdes.Double(), 0.1),
        (serdes.Boolean(), False),
        (serdes.Uuid(), uuid.UUID(int=7)),
        (serdes.Json(), {"a": [1, "é"]}),
        (serdes.Json(type=tuple[str, int]), ("a", 1)),
        (serdes.Json(type=Stay), STAY),
        (serdes.Json(type=Guest), Guest(name="ada", born=date(1815, 12, 10))),
        (serdes.Avro(Stay, registry=REGISTRY), STAY),
        (serdes.Avro(registry=REGISTRY), {"id": 5}),
        (serdes.Protobuf(EnumValue, registry=REGISTRY), EnumValue(name="a", number=3)),
        (serdes.TimeWindowed(serdes.Bytes(), timedelta(seconds=1)), Windowed(b"\xff", 0, 1000)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_key_from_a_response_can_be_queried(serde, key):
    shown = to_json(key).decode()
    text = shown if get_key_notation(serde) == "JSON" else json.loads(shown)
    encode = get_codec(serde, "topic", is_key=True, target="store").encode
    assert encode(parse_key(serde, text)) == encode(key)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ([Decimal("1.10"), datetime(2026, 5, 1, tzinfo=UTC)], ["1.10", "2026-05-01T00:00:00Z"]),
        (serdes.AvroRecord(raw=b"\xff"), {"raw": "/w=="}),
        (1 + 2j, "(1+2j)"),
    ],
)
def test_values_that_json_lacks(value, shown):
    assert json.loads(to_json(value)) == shown


def test_a_dict_whose_keys_json_lacks():
    assert b"(1, 2)" in to_json({(1, 2): 3})


def opened(driver, name):
    provider = driver._app.get_store_provider()
    return [provider.open_partition(name, p, allow_stale=False) for p in range(PARTITIONS)]


class Keep(Processor):
    def process(self, record):
        store, time = self.context.store("kept"), record.timestamp
        if store.spec.kind in ("window", "session"):
            store.put(Windowed(record.key, time, time + store.size + time % 2), record.value)
        else:
            store.put(record.key, record.value)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "spec",
    [
        stores.key_value("kept"),
        stores.key_value("kept", ttl=DAY),
        stores.versioned("kept", history=DAY),
        stores.window("kept", retention=DAY, size=timedelta(milliseconds=10)),
        stores.session("kept", retention=DAY),
    ],
    ids=lambda spec: spec.kind,
)
def test_pages_add_up_to_the_whole_however_they_are_cut(spec, seed, monkeypatch):
    """Equal keys sit in several partitions, and pages end early on their size."""
    chance = random.Random(seed)
    monkeypatch.setattr(reads, "MAX_PAGE_BYTES", 400)
    builder = StreamsBuilder()
    builder.add_state_store(spec)
    builder.stream("in").process(Keep, stores=["kept"])
    with TopologyTestDriver(builder.build(), partitions=PARTITIONS) as driver:
        with driver.backlog():
            for number in range(80):
                key = "".join(chance.choices("a\0", k=chance.randrange(3)))
                value = f"{number} {'x' * chance.choice([0, 0, 300])}"
                driver.input("in").pipe(
                    key, value, timestamp=chance.randrange(20), partition=number % PARTITIONS
                )
        parts = opened(driver, "kept")
        instances = [{0: parts[0], 3: parts[3]}, {1: parts[1]}, {2: parts[2]}]

        def values(**parameters):
            found = []
            while True:
                limit = str(chance.randint(1, 9))
                read = query_request.parse_query_request(
                    parts[0], parameters | {"limit": limit}
                ).read
                page = reads.merge_pages(
                    [reads.read_partitions(own, read) for own in instances], read
                )
                found += [json.loads(row.json)["value"] for row in page.rows]
                if not page.has_more:
                    return found
                parameters["cursor"] = query_request.encode_cursor(page.rows[-1].position)

        if spec.kind in ("window", "session"):
            request = {"key": "a", "start": "3", "end": "15"}, lambda part: part.fetch("a", 3, 15)
        else:
            request = {"prefix": "a"}, lambda part: part.prefix("a")
        for parameters, read in [request, ({}, lambda part: part.all())]:
            forward = values(**parameters)
            assert sorted(forward) == sorted(value for part in parts for _, value in read(part))
            assert values(**parameters, reverse="true") == forward[::-1]


def by_value(stream, **options):
    return stream.select_key(lambda key, value: value, **options)


def after_foreign_key_join(builder):
    left = by_value(builder.stream("in")).to_table()
    left.join(builder.table("other"), max, foreign_key=lambda value: "all", store="kept")


def in_a_processor(builder):
    builder.add_state_store(stores.key_value("kept"))
    by_value(builder.stream("in")).repartition().process(Keep, stores=["kept"])


PLACEMENTS = {
    "repartitioned": (True, lambda b: by_value(b.stream("in")).to_table(store="kept")),
    "avro": (
        True,
        lambda b: by_value(
            b.stream("in"), key_serde=serdes.Avro({"type": "string"}, registry=REGISTRY)
        ).to_table(store="kept"),
    ),
    "custom": (
        True,
        lambda b: (
            by_value(b.stream("in"))
            .repartition(partitioner=lambda key, count: key[-1] % count)
            .to_table(store="kept")
        ),
    ),
    "declared": (False, lambda b: b.table("in", store="kept", partitioner="crc32")),
    "undeclared": (False, lambda b: b.table("in", store="kept")),
    "foreign key": (False, after_foreign_key_join),
    "processor": (False, in_a_processor),
}


@pytest.mark.parametrize("name", PLACEMENTS)
def test_a_key_is_first_looked_for_where_it_is(name):
    is_certain, build = PLACEMENTS[name]
    builder = StreamsBuilder()
    build(builder)
    with TopologyTestDriver(builder.build(), partitions=PARTITIONS) as driver:
        if name == "foreign key":
            driver.input("other").pipe("all", "")
        for number in range(30):
            driver.input("in").pipe(f"k{number}", f"k{number}")
        locator = KeyLocator(driver._app.get_snapshot().context, "kept")
        held = [
            (key, n, part) for n, part in enumerate(opened(driver, "kept")) for key, _ in part.all()
        ]
        assert len(held) == 30
        for key, partition, part in held:
            likely, others = locator.locate(key, part.encode_key(key))
            assert likely == [] if name == "foreign key" else partition in likely
            assert len(likely) <= 2
            assert sorted(likely + others) == ([partition] if is_certain else [*range(PARTITIONS)])


def test_non_finite_floats_are_written_as_strings():
    value = {"stay": Stay(STAY.hotel, STAY.night, None), "range": (-math.inf, math.nan, b"\xff")}
    assert json.loads(to_json(value)) == {
        "stay": {"hotel": str(STAY.hotel), "night": "2026-05-01", "room": None},
        "range": ["-Infinity", "NaN", "/w=="],
    }
    assert parse_key(serdes.Double(), to_json(math.inf).decode()) == math.inf


def test_start_and_end_select_windows_with_an_offset_by_their_start():
    builder, windows = StreamsBuilder(), TumblingWindows(DAY, grace=9 * DAY, offset=DAY / 2)
    builder.stream("in").group_by_key().windowed_by(windows).count(store="counts")
    starts = [day * 86_400_000 + 43_200_000 for day in range(10, 14)]
    with TopologyTestDriver(builder.build()) as driver:
        for start in starts:
            driver.input("in").pipe("a", 0, timestamp=start)
        store, parameters = driver.store("counts"), {"start": str(starts[1]), "end": str(starts[2])}
        read = query_request.parse_query_request(store, parameters).read
        rows = reads.read_partitions({0: store}, read).rows
    assert [json.loads(row.json)["start"] for row in rows] == starts[1:3]
