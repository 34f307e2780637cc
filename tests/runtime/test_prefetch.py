"""State is loaded for a whole run of records at once, which must change no result."""

import random
from collections import Counter
from itertools import batched

import pytest

from pystreams import (
    DeadLetter,
    HoppingWindows,
    JoinWindows,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    stores,
)
from pystreams.state.backend import MemoryBackend
from pystreams.state.buffered import BufferedStore
from pystreams.state.cache import EntryCache
from pystreams.state.entries import BYTES_FORMAT
from tests.helpers import ms, values


def add_value(key, value, total):
    return total + value


def join_values(left, right):
    return [left, right]


def sum_windows(builder, windows):
    windowed = builder.stream("left").group_by_key().windowed_by(windows)
    return windowed.reduce(lambda total, value: total + value).to_stream()


TOPOLOGIES = {
    "aggregate": lambda b: b.stream("left").group_by_key().aggregate(int, add_value).to_stream(),
    "ttl": lambda b: (
        b.stream("left")
        .group_by_key()
        .count(store=stores.key_value("counts", ttl=ms(10**6)))
        .to_stream()
    ),
    "hopping": lambda b: sum_windows(b, HoppingWindows(ms(900), ms(300), grace=ms(50))),
    "sessions": lambda b: sum_windows(b, SessionWindows(ms(90), grace=ms(50))),
    "sliding": lambda b: sum_windows(b, SlidingWindows(ms(90), grace=ms(50))),
    "lookup join": lambda b: b.stream("left").join(b.table("right"), join_values),
    "table join": lambda b: b.table("left").join(b.table("right"), join_values).to_stream(),
    "stream join": lambda b: b.stream("left").outer_join(
        b.stream("right"), join_values, windows=JoinWindows(ms(200), ms(300), grace=ms(50))
    ),
    "foreign-key join": lambda b: (
        b.table("left").join(b.table("right"), join_values, foreign_key=str).to_stream()
    ),
}


def reject_some(value):
    assert repr(value).count("7") != 2, "an injected failure"
    return value


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_any_run_length_and_cache_size_give_the_same_output(
    make_driver, monkeypatch, tmp_path, name
):
    rng, calls, load = random.Random(name), Counter(), EntryCache._load
    monkeypatch.setattr(EntryCache, "_load", lambda *args: calls.update(["load"]) or load(*args))
    topics = ["left", "right"] if "join" in name else ["left"]
    records = [
        (rng.choice(topics), str(rng.randrange(200)), rng.randrange(200), index)
        for index in range(1500)
    ]

    def run(records_per_commit, **settings):
        builder = StreamsBuilder()
        TOPOLOGIES[name](builder).map_values(reject_some).to("out")
        driver = make_driver(builder.build(), on_error=DeadLetter("dead"), **settings)
        calls.clear()
        for batch in batched(records, records_per_commit, strict=False):
            with driver.backlog():
                for topic, key, value, timestamp in batch:
                    driver.input(topic).pipe(key, value, timestamp=timestamp)
        return values(driver), values(driver, "dead")

    expected = run(1)
    assert expected[0]
    assert run(37, cache_bytes=0) == expected
    assert run(300, cache_bytes=0, state_dir=tmp_path) == expected
    load_count = calls["load"]
    monkeypatch.setattr(EntryCache, "prefetch", lambda *_: None)
    assert run(300, cache_bytes=0) == expected
    assert load_count < 0.8 * calls["load"]


def test_prefetching_large_entries_is_bounded():
    backend, keys = MemoryBackend(), [b"%d" % index for index in range(1000)]
    backend.write(dict.fromkeys(keys, bytes(50_000)), b"")
    store = BufferedStore("store", backend)
    store.open_for_writing([], 1 << 20)
    store.open_entries(b"", BYTES_FORMAT).prefetch(keys)
    assert 1 << 20 < store.cached_bytes < 8 << 20
