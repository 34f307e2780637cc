import asyncio
import random
import shutil
import signal
from collections import Counter
from datetime import timedelta

import pytest

from pystreams import KafkaStreams
from pystreams.errors import ProcessingError
from tests.cluster.thread import await_balanced_assignment
from tests.cluster.topologies import invert, slow_word_count, word_count
from tests.helpers import DEADLINE, wait_until


def send_text(fixture, lines, seed=1):
    """Gives the words' counts."""
    draw, words = random.Random(seed), [f"word{number}" for number in range(300)]
    text = [draw.choices(words, k=4) for _ in range(lines)]
    fixture.send((str(number), " ".join(line).encode()) for number, line in enumerate(text))
    return Counter(word for line in text for word in line)


def await_more_output(fixture, app):
    before = len(fixture.read_output())
    fixture.await_output(before + 100, app)


def test_counts_are_exact_after_kills_and_the_loss_of_local_state(fixture):
    fixture.create(partitions=4)
    expected = send_text(fixture, 20_000)
    for kill in range(4):
        app = fixture.spawn(slow_word_count, session_timeout=timedelta(seconds=3))
        await_more_output(fixture, app)
        app.kill()
        if kill == 2:
            shutil.rmtree(fixture.directory / "a")
    assert 0 < fixture.sum_committed_offsets() < 20_000

    app = fixture.spawn(word_count)
    fixture.await_processed(app)
    assert fixture.read_counts() == expected
    assert app.dump_stores(["counts"], fixture.directory / "dump") == {"counts": expected}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_a_signal_stops_it_cleanly_in_mid_stream(fixture, number):
    fixture.create()
    expected = send_text(fixture, 10_000)
    process = fixture.spawn(slow_word_count)
    await_more_output(fixture, process)
    process.stop(number)
    assert process.state == "stopped"
    assert "Traceback" not in process.output
    assert fixture.client.list_members(fixture.name) == []

    app = fixture.start(word_count)
    fixture.await_processed(app)
    assert fixture.read_counts() == expected
    assert app.sum_counter("restored_records") == 0


def test_two_copies_share_the_partitions(fixture):
    fixture.create(partitions=4)
    one = fixture.start(word_count)
    expected = send_text(fixture, 500)
    other = fixture.start(word_count, "b")
    await_balanced_assignment(one, other)
    expected += send_text(fixture, 500, seed=2)
    fixture.await_processed(one, other)
    assert fixture.read_counts() == expected
    halves = [dict(each.app.store("counts").all()) for each in (one, other)]
    assert all(halves)
    assert Counter(halves[0]) + Counter(halves[1]) == expected


def test_at_least_once_loses_nothing_to_a_kill(fixture):
    fixture.create()
    expected = send_text(fixture, 10_000)
    process = fixture.spawn(slow_word_count, processing_guarantee="at_least_once")
    await_more_output(fixture, process)
    process.kill()
    fixture.await_processed(fixture.start(word_count, processing_guarantee="at_least_once"))
    output = fixture.read_output()
    assert Counter(dict(output)) >= expected
    assert sum(fixture.client.get_end_offsets(fixture.sink).values()) == len(output), (
        "there are no markers"
    )


def in_own_loop(fixture, topology):
    return KafkaStreams(
        fixture.build(topology), application_id=fixture.name, **fixture.build_settings()
    )


async def test_async_with_runs_beside_the_body(fixture):
    fixture.create()
    async with in_own_loop(fixture, word_count) as app:
        expected = await asyncio.to_thread(send_text, fixture, 100)
        await asyncio.to_thread(
            wait_until, lambda: dict(app.store("counts").all()) == expected, "counts"
        )
    assert app.state == "stopped"
    assert fixture.read_counts() == expected


async def test_an_error_in_the_body_stops_the_app_cleanly(fixture):
    fixture.create()
    with pytest.raises(KeyError, match="the body's own"):
        async with in_own_loop(fixture, word_count) as app:
            raise KeyError("the body's own")
    assert app.state == "stopped"
    assert fixture.client.list_members(fixture.name) == []


async def test_an_error_in_the_app_interrupts_the_body(fixture):
    fixture.create()
    with pytest.raises(ProcessingError, match="ZeroDivisionError"):
        async with in_own_loop(fixture, invert):
            fixture.send([("key", 0)])
            await asyncio.sleep(DEADLINE)
            pytest.fail("the body went on")
