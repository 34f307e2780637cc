"""Each of these ends the process with a nonzero status, and says why."""

import pytest

from tests.cluster.launch import set_connect_timeout
from tests.cluster.topologies import copy, count, inflate, invert
from tests.servers import find_free_ports


@pytest.mark.parametrize("missing", ["source", "sink"])
def test_a_missing_topic(fixture, missing):
    fixture.client.create(fixture.sink if missing == "source" else fixture.source)
    message = fixture.spawn(count).await_error_message()
    assert message.startswith("MissingTopicError")
    assert f"'{getattr(fixture, missing)}' does not exist" in message
    assert len(fixture.client.list_topics(fixture.name)) == 1, "nothing was created"


def test_an_unreachable_broker(fixture):
    closed = f"127.0.0.1:{find_free_ports(1)[0]}"
    message = fixture.spawn(
        copy, bootstrap_servers=closed, before=[(set_connect_timeout, 0.5)]
    ).await_error_message()
    assert message.startswith(f"UnavailableError: Cannot reach Kafka at {closed}")


def test_a_locked_state_directory(fixture):
    fixture.create()
    holder = fixture.start(count).await_state()
    message = fixture.spawn(count).await_error_message()
    assert message.startswith("StateError")
    assert f"{fixture.directory / 'a' / fixture.name / 'worker-0'} is locked" in message
    fixture.send([("key", 1)])
    assert fixture.await_output(1, holder) == [("key", 1)]
    assert holder.sum_counter("commits", "failed") == 0, "the intruder did not fence it"


def test_an_oversized_record(fixture):
    fixture.create(partitions=1)
    fixture.send([("small", 1), ("large", 2_000_000), ("later", 1)])
    message = fixture.spawn(inflate).await_error_message()
    assert f"topic '{fixture.source}', partition 0, offset 1" in message
    assert "max.message.bytes" in message
    assert (fixture.read_output(), fixture.sum_committed_offsets()) == ([("small", "x")], 1)


def test_a_raising_function(fixture):
    fixture.create(partitions=1)
    fixture.send([("a", 1), ("b", 0), ("c", 2)])
    message = fixture.spawn(invert).await_error_message()
    assert message.startswith("ProcessingError: operator ")
    assert f"topic '{fixture.source}', partition 0, offset 1: ZeroDivisionError" in message
    assert "topologies.py" in message
    assert (fixture.read_output(), fixture.sum_committed_offsets()) == ([("a", 1)], 1)
