import random

import pytest

from pystreams.errors import TopologyError
from tests.helpers import ms, values


@pytest.mark.parametrize("has_id", [False, True])
@pytest.mark.parametrize(("seed", "partitions", "chunk_size"), [(1, 1, 1), (2, 3, 50)])
def test_random_input_with_restarts(builder, make_driver, seed, partitions, chunk_size, has_id):
    rng, timestamp, events, passed_at, expected = random.Random(seed), 0, [], {}, []
    for index in range(250):
        timestamp += rng.randint(1, 3)
        event = {"user": f"u{rng.randrange(4)}", "id": rng.randrange(3), "index": index}
        events.append((event, timestamp))
        identity = event["user"], has_id and event["id"]
        if timestamp - passed_at.get(identity, -100) > 20:
            passed_at[identity] = timestamp
            expected.append(event)
    by_user = builder.stream("in").select_key(lambda _, event: event["user"])
    by_user.deduplicate(within=ms(20), id=(lambda _, e: e["id"]) if has_id else None).to("out")
    driver = make_driver(builder.build(), partitions=partitions)
    for start in range(0, len(events), chunk_size):
        with driver.backlog():
            for event, timestamp in events[start : start + chunk_size]:
                driver.input("in").pipe(None, event, timestamp=timestamp)
        if rng.random() < chunk_size / 50:
            driver.restart()
    assert sorted(values(driver), key=lambda event: event["index"]) == expected


def test_boundaries_and_out_of_order_records(builder, make_driver):
    builder.stream("in").deduplicate(within=ms(10)).to("out")
    driver = make_driver(builder.build())
    for timestamp in (100, 90, 89, 110, 111, 112):
        driver.input("in").pipe("a", timestamp, timestamp=timestamp)
    assert values(driver) == [100, 89, 111]


def test_duplicates_of_a_late_record_are_dropped(builder, make_driver):
    builder.stream("in").deduplicate(within=ms(10)).to("out")
    driver = make_driver(builder.build())
    for key, timestamp in [
        ("a", 500),
        ("late", 0),
        ("b", 510),
        ("late", 0),
        ("c", 511),
        ("late", 0),
    ]:
        driver.input("in").pipe(key, key, timestamp=timestamp)
    assert values(driver) == ["a", "late", "b", "c", "late"]


def test_null_keys_and_ids_pass_and_equal_ids_match(builder, make_driver):
    builder.stream("in").repartition().deduplicate(within=ms(10), id=lambda _, v: v).to("out")
    driver = make_driver(builder.build())
    for key, value in [(None, 1), ("a", None)] * 2 + [
        ("a", {"x": 1, "y": 2}),
        ("a", {"y": 2, "x": 1}),
    ]:
        driver.input("in").pipe(key, value)
    assert values(driver) == [1, None, 1, None, {"x": 1, "y": 2}]


def test_expired_ids_are_deleted(builder, make_driver):
    builder.stream("in").deduplicate(within=ms(10), name="ids").to("out")
    driver = make_driver(builder.build())
    for index in range(30):
        driver.input("in").pipe(f"k{index}", index, timestamp=index * 100)
    changelog = driver._app.cluster.log(("app-ids-changelog", 0)).list_records_from(0)
    entries = {record.key: record.value for record in changelog}
    assert sum(value is not None for value in entries.values()) == 2  # one id, and its index entry


def test_a_rejected_record_is_not_remembered(builder, make_driver):
    builder.stream("in").deduplicate(within=ms(10)).map_values(lambda n: 6 // n).to("out")
    driver = make_driver(builder.build(), on_error="skip")
    for number in (0, 2, 3):
        driver.input("in").pipe("a", number)
    assert values(driver) == [3]


def test_invalid_arguments_are_refused(builder):
    with pytest.raises(TopologyError, match="within"):
        builder.stream("in").deduplicate(within=10)
    with pytest.raises(TopologyError, match="f\\(key, value\\)"):
        builder.stream("in").deduplicate(within=ms(1), id=lambda value: value)


@pytest.mark.parametrize("within", [0, 5])
@pytest.mark.parametrize("seed", range(3))
def test_duplicates_are_dropped_in_any_order(builder, make_driver, seed, within):
    builder.stream("in").deduplicate(within=ms(within), name="ids").to("out")
    driver, rng, passed = make_driver(builder.build()), random.Random(seed), []
    driver.input("in").pipe("clock", 0, timestamp=100)
    for _ in range(100):
        timestamp = rng.randrange(100)
        if all(abs(timestamp - other) > within for other in passed):
            passed.append(timestamp)
        driver.input("in").pipe("a", timestamp, timestamp=timestamp)
    assert values(driver) == [0, *passed]
    driver.input("in").pipe("clock", 0, timestamp=200)
    changelog = driver._app.cluster.log(("app-ids-changelog", 0)).list_records_from(0)
    entries = {record.key: record.value for record in changelog}
    assert sum(value is not None for value in entries.values()) == 2


def test_an_older_record_is_remembered_after_a_newer_one_of_its_id(builder, make_driver):
    builder.stream("in").deduplicate(within=ms(10)).to("out")
    driver = make_driver(builder.build())
    for key, timestamp in [("a", 100), ("b", 110), ("a", 50), ("b", 115), ("a", 50)]:
        driver.input("in").pipe(key, timestamp, timestamp=timestamp)
    assert values(driver) == [100, 110, 50]
