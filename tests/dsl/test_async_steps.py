import asyncio
import random

import pytest

from pystreams import DeadLetter, StreamsBuilder, TumblingWindows
from pystreams.errors import ProcessingError, UnavailableError
from tests.helpers import ms, pairs, values


def mapping(function, **limits):
    builder = StreamsBuilder()
    builder.stream("in").map_values_async(function, name="call", **limits).to("out")
    return builder.build()


def feed(driver, numbers):
    with driver.backlog():
        for number in numbers:
            driver.input("in").pipe(str(number % 5), number, timestamp=number)


async def test_order_is_kept_and_tasks_share_the_limit(make_driver):
    rng, active, most = random.Random(1), 0, 0

    async def call(value):
        nonlocal active, most
        active += 1
        most = max(most, active)
        await asyncio.sleep(0.01 + rng.random() / 100)
        active -= 1
        return value

    driver = make_driver(mapping(call, concurrency=8), partitions=3)
    feed(driver, range(100))
    results = pairs(driver)
    assert sorted(results, key=lambda pair: pair[0]) == [
        (str(key), number) for key in range(5) for number in range(key, 100, 5)
    ]
    assert most == 8


def test_map_filter_and_foreach(make_driver):
    seen = []

    async def swap(key, value):
        return value, key

    async def is_selected(key, value):
        return key != "drop"

    async def note(key, value):
        seen.append((key, value))

    builder = StreamsBuilder()
    builder.stream("in").map_async(swap).filter_async(is_selected).foreach_async(note)
    driver = make_driver(builder.build())
    driver.input("in").pipe("a", "drop")
    driver.input("in").pipe("b", "keep")
    assert seen == [("keep", "b")]


def test_retries_get_the_value_as_it_was(make_driver):
    tries = []

    async def flaky(value):
        value.append("touched")
        tries.append(value)
        if len(tries) < 3:
            raise ConnectionError
        return value

    driver = make_driver(mapping(flaky, retries=2))
    driver.input("in").pipe("k", [])
    assert (values(driver), len(tries)) == ([["touched"]], 3)


async def stuck_on_three(value):
    await asyncio.sleep(60 if value == 3 else 0)
    return value


def test_a_failed_call_commits_nothing_past_its_record(make_driver):
    driver = make_driver(mapping(stuck_on_three, timeout=ms(200)))
    with pytest.raises(ProcessingError, match=r"'call'.*offset 3: TimeoutError") as caught:
        feed(driver, range(6))
    assert isinstance(caught.value.__cause__, TimeoutError)
    assert set(values(driver)) <= {0, 1, 2}
    with pytest.raises(ProcessingError, match="offset 3"):
        driver.restart()


def test_a_failed_call_is_dead_lettered_with_its_own_bytes(make_driver):
    driver = make_driver(mapping(stuck_on_three, timeout=ms(200)), on_error=DeadLetter("dead"))
    feed(driver, range(6))
    assert (values(driver), pairs(driver, "dead")) == ([0, 1, 2, 4, 5], [(b"3", b"3")])


def test_calls_in_flight_are_not_late_behind_a_repartition(make_driver):
    async def same(value):
        return value

    builder = StreamsBuilder()
    called = (
        builder.stream("in").select_key(lambda k, v: "all").repartition().map_values_async(same)
    )
    called.group_by_key().windowed_by(TumblingWindows(ms(10), grace=ms(0))).count().to_stream().to(
        "out"
    )
    driver = make_driver(builder.build(), partitions=3)
    feed(driver, range(3000))
    assert sum(dict(pairs(driver)).values()) == 3000


def test_state_upstream_is_committed_with_the_calls_results(builder, make_driver):
    async def slowly(count):
        await asyncio.sleep(0.001)
        return count

    counts = builder.stream("in").group_by(lambda key, value: "all").count()
    counts.to_stream().map_values_async(slowly, concurrency=7).to("out")
    driver = make_driver(builder.build())
    for _ in range(2):
        feed(driver, range(20))
        driver.restart()
    assert values(driver) == list(range(1, 41))


def test_a_result_is_whole_when_it_is_passed_on_again(builder, make_driver):
    outages = [UnavailableError("the registry is away")]

    async def call(value):
        return {"tries": 0}

    def bump(value):
        value["tries"] += 1
        if outages:
            raise outages.pop()
        return value

    builder.stream("in").map_values_async(call, concurrency=1).map_values(bump).to("out")
    driver = make_driver(builder.build())
    with pytest.raises(UnavailableError):
        feed(driver, [1])
    feed(driver, [])
    assert values(driver) == [{"tries": 1}]
