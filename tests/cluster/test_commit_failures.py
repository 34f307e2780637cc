"""Outages and bad records, as they have gone wrong in other stream processors."""

import threading
import time
from datetime import timedelta

import pytest

from pystreams import DeadLetter
from pystreams.errors import ProcessingError, UnavailableError
from pystreams.runtime.worker import committer
from pystreams.transport.kafka import KafkaTransport
from pystreams.transport.kafka.producer import KafkaProducer
from pystreams.transport.protocol import CommitFailedError
from tests.cluster.topologies import copy, count, invert
from tests.helpers import DEADLINE, wait_until

ONE = [("key", 1)]
PRODUCE = 0


def take_down(proxy):
    proxy.refusing = True
    proxy.cut()


def test_a_record_whose_handler_raised_is_not_skipped_on_restart(memory):
    with pytest.raises(ProcessingError):
        memory.run(invert, [("a", 1), ("b", 0)])
    with pytest.raises(ProcessingError, match="offset 1"):
        memory.run(invert)
    assert memory.run(copy) == [("a", 1), ("b", 0)]


def test_an_undecodable_record_is_reported_and_the_policy_applied(fixture):
    fixture.create(fixture.other, partitions=1)
    fixture.send([("a", 1), ("b", b"{not json"), ("c", 2)])
    message = fixture.start(invert).await_failure(ProcessingError)
    assert f"topic '{fixture.source}', partition 0, offset 1" in message

    fixture.await_processed(fixture.start(invert, on_error=DeadLetter(fixture.other)))
    assert fixture.read_output() == [("a", 1), ("c", 0.5)]
    (letter,) = fixture.client.read(fixture.other, decode=bytes)
    assert (letter.key, letter.value) == ("b", b"{not json")
    assert letter.headers["__streams.errors.topic"] == fixture.source.encode()
    assert letter.headers["__streams.errors.offset"] == b"1"
    assert fixture.client.get_end_offsets(fixture.other) == {(fixture.other, 0): 2}, (
        "a commit marker follows it"
    )


def test_it_reconnects_after_an_outage_and_dead_letters_nothing(fixture, proxy):
    fixture.create(fixture.other)
    settings = {"on_error": DeadLetter(fixture.other), "session_timeout": timedelta(seconds=2)}
    app = fixture.start(count, bootstrap_servers=proxy.address, **settings).await_state()
    proxy.intercept(PRODUCE, lambda request, forward: forward() and take_down(proxy))
    fixture.send(ONE)
    wait_until(lambda: not fixture.client.list_members(fixture.name), "its session to end", app)
    fixture.send(ONE)
    proxy.refusing = False
    fixture.await_processed(app)
    assert fixture.read_counts() == {"key": 2}
    assert fixture.client.read(fixture.other) == []


def test_an_outage_past_its_timeout_ends_an_idle_app(fixture, proxy):
    fixture.create()
    app = fixture.start(copy, bootstrap_servers=proxy.address, outage_timeout=timedelta(seconds=4))
    app.await_state()
    take_down(proxy)
    assert "Check the brokers" in app.await_failure(UnavailableError)


def test_stop_returns_while_the_broker_is_silent(fixture, proxy):
    fixture.create()
    app = fixture.start(
        count, bootstrap_servers=proxy.address, shutdown_timeout=timedelta(seconds=1)
    )
    app.await_state()
    sending = threading.Event()
    proxy.intercept(PRODUCE, lambda request, forward: (proxy.stall(), sending.set())[0])
    fixture.send(ONE)
    assert sending.wait(DEADLINE)
    app.app.stop()
    assert "within shutdown_timeout" in app.await_failure(UnavailableError)


def test_commits_that_never_succeed_end_the_app(fixture, monkeypatch):
    async def refuse(*_):
        raise CommitFailedError("the transaction timed out")

    monkeypatch.setattr(KafkaProducer, "commit", refuse)
    fixture.create()
    fixture.send(ONE)
    message = fixture.start(count, outage_timeout=timedelta(seconds=4)).await_failure(
        UnavailableError
    )
    assert "no commit has succeeded" in message and "the transaction timed out" in message


def test_full_buffers_make_processing_wait(fixture, proxy, monkeypatch):
    monkeypatch.setattr(committer, "_SLOW_START_BUFFER_BYTES", committer._MAX_BUFFER_BYTES)
    taken, released = [], threading.Event()

    def inflate(builder, name):
        stream = builder.stream(f"{name}.in").peek(lambda key, value: taken.append(key))
        stream.map_values(lambda size: time.sleep(0.001) or "x" * size).to(f"{name}.out")

    fixture.create(partitions=1)
    app = fixture.start(inflate, bootstrap_servers=proxy.address).await_state()
    proxy.intercept(PRODUCE, lambda request, forward: released.wait(DEADLINE) and forward())
    fixture.send((str(number), 100_000) for number in range(500))
    wait_until(lambda: len(taken) > 100, "the buffer to fill", app)
    time.sleep(1)
    assert len(set(taken)) < 300
    released.set()
    fixture.await_processed(app)
    assert [each.key for each in fixture.client.read(fixture.sink, decode=len)] == [
        *map(str, range(500))
    ]


def test_a_blocked_function_costs_neither_membership_nor_the_transaction(fixture, monkeypatch):
    timeout = 4

    def count_after_sleep(builder, name):
        stream = builder.stream(f"{name}.in").peek(lambda key, seconds: time.sleep(seconds))
        stream.group_by_key().count().to_stream().to(f"{name}.out")

    monkeypatch.setitem(KafkaTransport.__init__.__kwdefaults__, "transaction_timeout", timeout)
    fixture.create(partitions=1)
    app = fixture.start(count_after_sleep, session_timeout=timedelta(seconds=timeout)).await_state()
    generation = app.assignment.generation
    fixture.send([("key", 0), ("key", 2 * timeout), ("key", 0)])
    fixture.await_processed(app)
    assert fixture.read_counts() == {"key": 3}
    assert (app.assignment.generation, app.sum_counter("commits", "failed")) == (generation, 0)
