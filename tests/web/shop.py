"""An app with a store of every kind, and what it is fed."""

import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pystreams import (
    Processor,
    Producer,
    SessionWindows,
    StreamsBuilder,
    TumblingWindows,
    create_topics,
    serdes,
    stores,
)

PARTITIONS = 4
HOUR = timedelta(hours=1)
MARKUP = "<img src=x onerror=\"document.title='injected'\">"
ODD_KEYS = ["a/b", "a//b/", "100%", "%2F", "a b+c", "żółw 🐢", "?x=1&y#z", MARKUP]
# No path can carry these.
EDGE_CASE_KEYS = ["", ".", "..", "line\nbreak", "w1\n"]
WORDS = {f"w{n}": n % 3 + 1 for n in range(60)} | dict.fromkeys(ODD_KEYS + EDGE_CASE_KEYS, 7)
USERS = {f"u{n:02}": {"number": n} for n in range(40)}
CLICK_TIMES = [1000, 1500, 11_000, 25_000, 25_100]
CLICKERS = ["ada", "bob", "cy", "di", "eve"]
BIG_ID = 2**62 + 1
AVRO_TEXT = serdes.Avro({"type": "string"}, registry=serdes.InMemoryRegistry())


@dataclass
class Order:
    id: int
    placed: datetime
    receipt: bytes
    note: str


class IndexByNumber(Processor):
    """Stores a user under another key than the record's."""

    def process(self, record):
        self.context.store("by-number").put(f"n{record.value['number']}", record.key)


def topology(prefix):
    builder = StreamsBuilder()
    builder.stream(f"{prefix}-words").group_by(lambda key, word: word).count(store="counts")
    builder.add_state_store(stores.key_value("by-number", value_serde=AVRO_TEXT))
    users = builder.table(f"{prefix}-users", store="users")
    users.to_stream().process(IndexByNumber, stores=["by-number"])
    clicks = builder.stream(f"{prefix}-clicks").group_by_key()
    clicks.windowed_by(TumblingWindows(timedelta(seconds=10), grace=HOUR)).count(store="windows")
    clicks.windowed_by(SessionWindows(timedelta(seconds=2), grace=HOUR)).count(store="sessions")
    builder.table(f"{prefix}-prices", store=stores.versioned("prices", history=HOUR))
    builder.global_table(
        f"{prefix}-orders",
        store="orders",
        key_serde=serdes.Long(),
        value_serde=serdes.Json(type=Order),
    )
    return builder.build()


async def fill(servers, prefix):
    names = ["words", "users", "clicks", "prices", "orders"]
    await create_topics(servers, {f"{prefix}-{name}": PARTITIONS for name in names})
    async with Producer(servers) as producer:
        for word, count in WORDS.items():
            for _ in range(count):
                await producer.send(f"{prefix}-words", None, word)
        for number, (key, user) in enumerate(USERS.items()):
            # By a partitioner that the app has not been told of, or by none at all.
            partition = zlib.crc32(key.encode()) if number % 2 else number // 2
            await producer.send(f"{prefix}-users", key, user, partition=partition % PARTITIONS)
        for time in CLICK_TIMES:
            for key in CLICKERS:
                await producer.send(f"{prefix}-clicks", key, 1, timestamp=time)
        for key in CLICKERS:
            for time, price in [(100, 1), (200, 2), (300, 3)]:
                await producer.send(f"{prefix}-prices", key, price, timestamp=time)
    async with Producer(servers, key_serde=serdes.Long()) as producer:
        order = Order(BIG_ID, datetime(2026, 5, 1, tzinfo=UTC), b"\xff\x00", MARKUP)
        await producer.send(f"{prefix}-orders", BIG_ID, order)
