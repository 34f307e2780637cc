import pytest

from pystreams import JoinWindows, StreamsBuilder, serdes
from pystreams.errors import CoPartitioningError
from pystreams.partitioning import crc32, murmur2
from tests.helpers import ms, values

KEYS = [f"key-{number}" for number in range(300)]


def joined(stream_options=None, table_options=None, prepare=lambda stream: stream):
    builder = StreamsBuilder()
    stream = prepare(builder.stream("orders", **stream_options or {}))
    stream.join(builder.table("users", **table_options or {}), lambda order, user: user).to("out")
    return builder.build()


def fill(driver, topic, place, keys=KEYS):
    for key in keys:
        driver.input(topic).pipe(key, key, partition=place(key.encode(), 4))


def by_length(key, count):
    return sum(key) % count


class UpperCaseString(serdes.String):
    def serialize(self, value, topic, *, is_key=False):
        return value.upper().encode()


@pytest.mark.parametrize(
    ("ours", "theirs", "difference"),
    [
        ({"partitions": 2}, {"partitions": 3}, "2 and 3 partitions"),
        ({"partitioner": "crc32"}, {"partitioner": "murmur2"}, "crc32 and murmur2"),
        ({"partitioner": by_length}, {"partitioner": "murmur2"}, "by_length and murmur2"),
        ({"key_serde": serdes.Int()}, {"key_serde": serdes.Long()}, r"Int\(\) and Long\(\)"),
        ({"key_serde": serdes.Json()}, {}, r"Json\(\) and String\(\)"),
        ({"key_serde": UpperCaseString()}, {}, r"UpperCaseString and String\(\)"),
    ],
)
def test_declarations_that_clash_fail_the_build(ours, theirs, difference):
    message = rf"'orders' and 'users'.*{difference}.*repartition\(\).*global_table\(\)"
    with pytest.raises(CoPartitioningError, match=message):
        joined(ours, theirs)


def test_equal_bytes_from_different_serdes_join(make_driver):
    driver = make_driver(joined({"key_serde": serdes.Bytes()}))
    driver.input("users").pipe("a", 1)
    driver.input("orders").pipe(b"a", 0)
    assert values(driver) == [1]


def pair(left, right):
    return [left, right]


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b.stream("a").join(b.table("b"), pair),
        lambda b: b.table("a").outer_join(b.table("b"), pair),
        lambda b: b.stream("a").join(
            b.stream("b"), pair, windows=JoinWindows(ms(1), ms(1), grace=ms(0))
        ),
        lambda b: b.stream("a").merge(b.stream("b")).group_by_key().count(),
        lambda b: b.stream("c").merge(b.stream("b")).join(b.table("a"), pair),
        lambda b: b.stream("a").join(b.stream("b").group_by_key().count().suppress(ms(1)), pair),
        lambda b: b.stream("c").repartition(partitions=3).join(b.table("a"), pair),
        lambda b: (
            b.stream("a").group_by_key().cogroup(max).cogroup(b.stream("b").group_by_key(), max)
        ).aggregate(int),
    ],
)
def test_counts_are_checked_at_the_start(make_driver, build):
    builder = StreamsBuilder()
    build(builder)
    with pytest.raises(CoPartitioningError, match=r"(2 and 3|3 and 2) partitions"):
        make_driver(builder.build(), partitions={"a": 2, "b": 3, "c": 2})


@pytest.mark.parametrize(
    "prepare", [lambda s: s.repartition(), lambda s: s.select_key(lambda k, v: k)]
)
@pytest.mark.parametrize("partitioner", [None, "crc32", by_length])
def test_a_repartition_follows_the_other_side(make_driver, prepare, partitioner):
    topology = joined({}, {"partitioner": partitioner}, prepare)
    driver = make_driver(topology, partitions={"orders": 3, "users": 4})
    with driver.backlog():
        for key in KEYS:
            driver.input("users").pipe(key, key)
            driver.input("orders").pipe(key, 0)
    assert sorted(values(driver)) == sorted(KEYS)


def test_a_repartition_follows_a_sampled_strategy(make_driver):
    driver = make_driver(joined(prepare=lambda s: s.repartition()), partitions=4)
    with driver.backlog():
        fill(driver, "users", crc32)
        driver.restart()
        fill(driver, "orders", murmur2)
    assert sorted(values(driver)) == sorted(KEYS)


@pytest.mark.parametrize(
    ("place", "order_keys", "difference"),
    [
        (crc32, [f"other-{key}" for key in KEYS], "crc32"),
        (by_length, KEYS, "sit in different partitions"),
    ],
)
def test_live_records_give_a_mismatch_away(make_driver, place, order_keys, difference):
    driver = make_driver(joined(), partitions=4)
    fill(driver, "users", murmur2)
    with pytest.raises(CoPartitioningError, match=difference):
        fill(driver, "orders", place, order_keys)


def test_no_result_of_a_mismatched_backlog_is_committed(make_driver):
    driver = make_driver(joined(), partitions=4)
    with pytest.raises(CoPartitioningError), driver.backlog():
        fill(driver, "users", murmur2)
        fill(driver, "orders", crc32)
    assert values(driver) == []


@pytest.mark.parametrize("place", [crc32, by_length])
def test_topics_that_agree_on_any_strategy_pass(make_driver, place):
    driver = make_driver(joined(), partitions=4)
    fill(driver, "users", place)
    fill(driver, "orders", place)
    assert values(driver) == KEYS


def test_one_stray_key_raises(make_driver):
    driver = make_driver(joined(), partitions=4)
    fill(driver, "users", murmur2, KEYS[:1])
    with pytest.raises(CoPartitioningError, match=r"1 of 1 keys.*allow_stray_keys"):
        fill(driver, "orders", lambda key, count: (murmur2(key, count) + 1) % count, KEYS[:1])


def test_allowed_stray_keys_are_counted(make_driver):
    driver = make_driver(joined(), partitions=4, allow_stray_keys=True)
    fill(driver, "users", murmur2)
    fill(driver, "orders", lambda key, count: (murmur2(key, count) + 1) % count, KEYS[:2])
    fill(driver, "orders", murmur2, KEYS[2:])
    driver.restart()
    assert values(driver) == KEYS[2:]
    assert sum(driver.metrics()["stray_keys"].values()) > 0


def test_raw_keys_cannot_meet_keys_with_schema_ids():
    avro = serdes.Avro({"type": "string"}, registry=serdes.InMemoryRegistry())
    with pytest.raises(CoPartitioningError, match=r"Bytes\(\) and Avro"):
        joined({"key_serde": serdes.Bytes()}, {"key_serde": avro})


def test_a_declared_count_is_checked_against_the_topic(make_driver):
    with pytest.raises(CoPartitioningError, match="declared with partitions=4 but has 3"):
        make_driver(joined({"partitions": 4}), partitions={"orders": 3, "users": 3})


@pytest.mark.parametrize("partitioner", ["crc32", by_length])
def test_subscriptions_follow_the_other_side(make_driver, partitioner):
    builder = StreamsBuilder()
    users = builder.table("users", partitioner=partitioner)
    builder.table("orders").join(users, pair, foreign_key=str, store="joined")
    driver = make_driver(builder.build(), partitions={"orders": 3, "users": 4})
    with driver.backlog():
        for key in KEYS:
            driver.input("users").pipe(key, 1)
            driver.input("orders").pipe(f"of-{key}", key)
    assert dict(driver.store("joined").all()) == {f"of-{key}": [key, 1] for key in KEYS}
