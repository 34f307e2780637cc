"""Input for mypy. Each `type: ignore` marks a wrong program: --strict reports an unused one."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, assert_type

from pystreams import (
    GlobalKTable,
    KStream,
    KTable,
    Processor,
    Record,
    StreamsBuilder,
    TumblingWindows,
    Windowed,
    serdes,
    stores,
)
from pystreams.serdes import Avro, Double, Json, JsonSchema, Long, String


@dataclass
class Play:
    song: str
    seconds: int


@dataclass
class Song:
    title: str


class Reversed:
    def serialize(self, value: str | None, topic: str, *, is_key: bool = False) -> bytes | None:
        return None if value is None else value[::-1].encode()

    def deserialize(self, data: bytes | None, topic: str, *, is_key: bool = False) -> str | None:
        return None if data is None else data.decode()[::-1]


HOUR = timedelta(hours=1)
TOTALS = stores.key_value("totals", key_serde=String(), value_serde=Long())
builder = StreamsBuilder()
plays = builder.stream("plays", value_serde=Json(type=Play))
songs = builder.table("songs", value_serde=Json(type=Song))


def check_sources() -> None:
    assert_type(plays, KStream[str, Play])
    assert_type(songs, KTable[str, Song])
    assert_type(builder.stream("a"), KStream[str, Any])
    assert_type(builder.stream("a", key_serde=Long(), value_serde=Json()), KStream[int, Any])
    assert_type(builder.stream("a", value_serde=Json(list[int])), KStream[str, list[int]])
    assert_type(builder.stream("a", value_serde=Json(Play | Song)), KStream[str, Play | Any])
    assert_type(builder.stream("a", value_serde=Json(Annotated[int, ""])), KStream[str, Any])
    assert_type(builder.stream("a", value_serde=Reversed()), KStream[str, str])
    assert_type(builder.stream("a", value_serde=Avro(Play, registry="")), KStream[str, Play])
    assert_type(builder.stream("a", value_serde=Avro("a.avsc", registry="")), KStream[str, Any])
    typed = JsonSchema(type=Play, registry="")
    assert_type(builder.stream("a", value_serde=typed), KStream[str, Play])
    assert_type(builder.table("a", store=TOTALS), KTable[str, int])
    assert_type(builder.table("a", store="name"), KTable[str, Any])
    assert_type(builder.global_table("a", value_serde=Long()), GlobalKTable[str, int])
    builder.stream("a", value_serde=Json)  # type: ignore[arg-type]


def check_operators() -> None:
    assert_type(plays.map_values(lambda play: play.seconds), KStream[str, int])
    assert_type(plays.select_key(lambda _, play: play.seconds), KStream[int, Play])
    assert_type(plays.join(songs, lambda play, song: song.title), KStream[str, str])
    plays.map_values(lambda play: play.seconds, value_serde=Long()).to("a", value_serde=Double())
    plays.to("a", value_serde=Json())
    plays.map_values(lambda play: play.artist)  # type: ignore[attr-defined]
    plays.map_values(lambda play: play.song, value_serde=Long())  # type: ignore[arg-type, return-value]
    plays.to("a", value_serde=Json(type=Song))  # type: ignore[arg-type]
    plays.to("a", key_serde=Long())  # type: ignore[arg-type]
    plays.left_join(songs, lambda play, song: song.title)  # type: ignore[union-attr]
    plays.select_key(lambda _, play: play.seconds).join(songs, lambda *_: 1)  # type: ignore[arg-type]


def check_record_operators() -> None:
    assert_type(plays.deduplicate(within=HOUR, id=lambda _, play: play.song), KStream[str, Play])
    assert_type(plays.map_values_batch(lambda batch: [p.song for p in batch]), KStream[str, str])
    assert_type(plays.map_values_with_record(lambda r: r.value.seconds), KStream[str, int])
    plays.set_headers(lambda record: [("song", record.value.song.encode())])
    plays.set_headers(lambda record: record.offset)  # type: ignore[arg-type, return-value]


def check_aggregates() -> None:
    counts = plays.group_by_key().windowed_by(TumblingWindows(HOUR, grace=HOUR)).count()
    assert_type(counts, KTable[Windowed[str], int])
    assert_type(counts.to_stream().select_key(lambda window, _: window.key), KStream[str, int])
    counts.to_stream().to("a", key_serde=serdes.TimeWindowed(String(), HOUR))
    counts.to_stream().to("a", key_serde=String())  # type: ignore[arg-type]
    plays.group_by_key().count(value_serde=String())  # type: ignore[arg-type]
    plays.to_table(store=TOTALS)  # type: ignore[arg-type]


class Total(Processor[str, Play, str, int]):
    def process(self, record: Record[str, Play]) -> None:
        totals = self.context.store(TOTALS)
        assert_type(totals, stores.KeyValueStore[str, int])
        assert_type(totals.get(record.key), int | None)
        self.context.forward(record.key, record.value.seconds)
        totals.put(record.key, record.value.song)  # type: ignore[arg-type]
        self.context.forward(record.key, record.value)  # type: ignore[arg-type]


class Untyped(Processor):
    def process(self, record: Record) -> None:
        self.context.forward(record.value, self.context.store("totals").get(record.key))


def check_processors() -> None:
    assert_type(plays.process(Total), KStream[str, int])
    assert_type(plays.process_values(Total, value_serde=Long()), KStream[str, int])
    assert_type(plays.process(Untyped), KStream[Any, Any])
    songs.to_stream().process(Total)  # type: ignore[arg-type]
