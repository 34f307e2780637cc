"""Groups with several members, and members that lose their connection."""

import time

import pytest

from pystreams.errors import ConfigError, StreamsError
from pystreams.transport.kafka import apis
from pystreams.transport.protocol import CommitFailedError, MemberAssignment
from tests.helpers import wait_until
from tests.transport.helpers import App, assign_own_data, inject_response, join_group, read_values


def test_a_member_stays_in_its_generation_until_it_chooses_to_rejoin(
    connect_to, kafka, unique, partition
):
    app = App(connect_to(kafka, session_timeout=2), unique, partition)
    other = connect_to(kafka, outage_timeout=2.5)  # shorter than the wait for its join

    def swap(members):
        return {
            m: MemberAssignment([], data)
            for m, data in zip(members, [*members.values()][::-1], strict=True)
        }

    joining = other.start(other.create_membership(unique).join([], b"second", swap))
    wait_until(lambda: app.membership.must_rejoin)
    time.sleep(3)
    assert not joining.done()
    app.send(b"before the rejoin")
    app.commit()

    first = app.transport.run(app.membership.join([], b"first", swap))
    wait_until(joining.done)
    second = joining.result()
    assert (first.data, second.data) == (b"second", b"first")
    assert first.member_id == app.generation.member_id
    assert first.number == second.number == app.generation.number + 1


def test_a_member_disconnected_past_its_session_is_fenced(
    connect_to, proxy, transport, unique, partition
):
    zombie = App(connect_to(proxy.address, session_timeout=1.5), unique, partition)
    zombie.send(b"zombie")
    proxy.stall()
    successor, _ = join_group(transport, unique)
    wait_until(lambda: zombie.membership.must_rejoin)
    proxy.resume()
    with pytest.raises(CommitFailedError, match="UNKNOWN_MEMBER_ID"):
        zombie.commit()

    transport.run(successor.leave())
    zombie.reset()
    zombie.rejoin()
    zombie.send(b"after the rejoin")
    zombie.commit()
    assert read_values(transport, partition) == [b"after the rejoin"]


def test_a_static_member_returns_to_its_assignment_and_fences_its_duplicate(
    connect_to, kafka, unique
):
    one, two = connect_to(kafka), connect_to(kafka)
    membership, before = join_group(one, unique, "same", b"assignment")
    _, after = join_group(two, unique, "same", b"other data")
    assert (after.number, after.data) == (before.number, b"assignment")

    wait_until(lambda: membership.must_rejoin)
    for _ in range(2):
        with pytest.raises(ConfigError, match="instance id 'same'"):
            one.run(membership.join([], b"", assign_own_data))


def test_a_fenced_instance_cannot_commit(connect_to, kafka, transport, unique, partition):
    app = App(transport, f"{unique}-producer", partition)
    _, app.generation = join_group(transport, unique, "same")
    join_group(connect_to(kafka), unique, "same")
    with pytest.raises(CommitFailedError, match="FENCED_INSTANCE_ID"):
        app.commit()


def test_an_assignors_error_reaches_the_caller(transport, unique):
    with pytest.raises(ZeroDivisionError):
        transport.run(transport.create_membership(unique).join([], b"", lambda members: 1 / 0))


def test_heartbeats_that_die_surface_at_the_next_join(proxy, proxied, unique):
    membership, _ = join_group(proxied, unique)
    inject_response(proxy, apis.HEARTBEAT, (0, 999))
    wait_until(lambda: membership.must_rejoin)
    with pytest.raises(StreamsError, match="error code 999"):
        proxied.run(membership.join([], b"", assign_own_data))


def test_a_moved_coordinator_costs_no_rebalance(proxy, proxied, unique):
    membership, _ = join_group(proxied, unique)
    inject_response(proxy, apis.HEARTBEAT, (0, 16))
    wait_until(lambda: proxy.requests[apis.HEARTBEAT.key] > 1)
    assert not membership.must_rejoin


def test_leaving_does_not_hang_on_a_dead_broker(monkeypatch, proxy, proxied, unique):
    monkeypatch.setattr("pystreams.transport.kafka.membership.LEAVE_TIMEOUT_SECONDS", 0.2)
    membership, _ = join_group(proxied, unique)
    proxy.stall()
    proxied.run(membership.leave())
    assert membership.must_rejoin


def test_a_session_timeout_that_the_broker_refuses_is_named(connect_to, kafka, unique):
    with pytest.raises(ConfigError, match="session_timeout"):
        join_group(connect_to(kafka, session_timeout=0.1), unique)


def test_a_static_member_stays_in_the_group_after_leaving(transport, unique):
    membership, generation = join_group(transport, unique, "one")
    transport.run(membership.leave())
    assert generation.instance_id == "one"
    assert transport.run(transport.list_group_members(unique)) == [generation.member_id]
