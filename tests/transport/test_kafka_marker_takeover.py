"""Markers that are lost while their producer is dead, and their repair by another process."""

import asyncio
import re
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import admin

from pystreams.errors import AccessError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import KafkaTransport, apis, marker_monitor, marker_repair
from pystreams.transport.kafka.coordinator import TRANSACTION, Coordinator
from pystreams.transport.kafka.error_codes import BrokerError
from pystreams.transport.kafka.marker_writer import (
    get_coordinator_partition_index,
    write_commit_markers,
)
from pystreams.transport.protocol import TransactionScope
from tests.cluster.client import Client
from tests.helpers import wait_until
from tests.servers.kafka import KafkaCluster
from tests.transport.helpers import App, create_topic, get_offset, read_values
from tests.transport.marker_helpers import start_commits, wait_for_futures

OUTCOMES = ["committed", "aborted"]
SUCCESSORS = ["other-id", "same-id", "concurrent", "interrupted", "denied", "other-application"]
PROPERTIES = {
    "offsets.topic.replication.factor": 1,
    "min.insync.replicas": 1,
    "transaction.state.log.num.partitions": 5,
}


def get_transaction_state(client, transactional_id):
    async def describe():
        coordinator = Coordinator(client._cluster, TRANSACTION, transactional_id)
        request = apis.DESCRIBE_TRANSACTIONS(ids=[transactional_id])
        return await coordinator.send_request(
            "describe", request, lambda r: r.transactions[0].state
        )

    return client.run(describe())


@pytest.fixture(scope="module")
def outage(java, tmp_path_factory):
    """Dead apps by outcome and successor. Their second transaction ended while the broker with
    their topic and their group's offsets was down."""
    with (
        KafkaCluster(tmp_path_factory.mktemp("kafka"), 3, PROPERTIES) as cluster,
        closing(
            KafkaTransport(cluster.bootstrap_servers, session_timeout=120, transaction_timeout=120)
        ) as transport,
        pytest.MonkeyPatch.context() as patch,
    ):
        names = {(o, s): f"{o}-{s}" for o in OUTCOMES for s in SUCCESSORS}
        apps = {key: App(transport, name, TopicPartition(name, 0)) for key, name in names.items()}
        broker = Client(cluster.bootstrap_servers).list_topics()["__consumer_offsets"][0].leader
        client = admin.AdminClient({"bootstrap.servers": cluster.bootstrap_servers})
        topics = [admin.NewTopic(name, 1, -1, [[broker]]) for name in names.values()]
        wait_for_futures(client.create_topics(topics))
        for app in apps.values():
            app.send(b"before")
            app.commit(1)
        jobs, _ = start_commits(apps.values(), patch)
        for job in jobs.values():
            job.cancel()
        patch.undo()

        cluster.stop(broker)
        for (outcome, _), app in apps.items():
            transaction = app.producer._transaction
            transport.run(transaction.commit() if outcome == "committed" else transaction.abort())
        for name in names.values():
            wait_until(lambda n=name: get_transaction_state(transport, n).startswith("Complete"))
        transport.close()
        cluster.start(broker)
        yield SimpleNamespace(servers=cluster.bootstrap_servers, apps=apps)


@pytest.fixture
def transport(outage, connect_to):
    return connect_to(outage.servers, outage_timeout=90)


def create_successor(transport, name, transactional_id, pattern=None):
    scope = TransactionScope(re.compile(pattern or name), name, [name], [name])
    return transport.run(transport.create_producer(transactional_id, lambda: scope))


def assert_marker_is_lost(transport, app):
    assert get_offset(transport, app.partition, "stable") < get_offset(
        transport, app.partition, "end"
    )


def assert_outcome_applies(transport, app, outcome):
    expected = ([b"before", b"during"], 2) if outcome == "committed" else ([b"before"], 1)
    app.transport = transport
    assert (read_values(transport, app.partition), app.get_committed_offset()) == expected


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_successor_with_another_id_repeats_the_outcome(outage, transport, outcome):
    app = outage.apps[outcome, "other-id"]
    assert_marker_is_lost(transport, app)
    create_successor(transport, app.group, f"{app.group}-successor")
    assert_outcome_applies(transport, app, outcome)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_a_restart_with_the_same_id_repeats_the_outcome_first(outage, transport, outcome):
    app = outage.apps[outcome, "same-id"]
    assert_marker_is_lost(transport, app)
    create_successor(transport, app.group, app.group)
    assert get_offset(transport, app.partition, "stable") == get_offset(
        transport, app.partition, "end"
    )
    assert_outcome_applies(transport, app, outcome)


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_concurrent_successors_agree(outage, transport, connect_to, outcome):
    app = outage.apps[outcome, "concurrent"]
    assert_marker_is_lost(transport, app)
    for index in range(4):
        create_successor(connect_to(outage.servers), app.group, f"{app.group}-{index}")
    assert_outcome_applies(transport, app, outcome)


def interrupt_repair(transport, app):
    """Start a repair on `transport`, and close it just before the request that ends the repair."""
    pool, is_interrupted = transport._cluster.pool, threading.Event()
    send_request = pool.send_request

    async def send_or_crash(address, request, *arguments, **options):
        if request.api in (apis.END_TXN, apis.WRITE_TXN_MARKERS):
            is_interrupted.set()
            raise asyncio.CancelledError
        return await send_request(address, request, *arguments, **options)

    pool.send_request = send_or_crash
    create_successor(transport, app.group, f"{app.group}-first")
    wait_until(is_interrupted.is_set)
    transport.close()


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_an_interrupted_repair_outlasts_its_transaction_timeout(
    outage, transport, connect_to, monkeypatch, outcome
):
    app = outage.apps[outcome, "interrupted"]
    assert_marker_is_lost(transport, app)
    monkeypatch.setattr(marker_repair, "REPAIR_TIMEOUT_MS", 1000)
    interrupt_repair(connect_to(outage.servers), app)
    wait_until(lambda: get_transaction_state(transport, app.group) != "Ongoing")
    create_successor(transport, app.group, f"{app.group}-second")
    assert_outcome_applies(transport, app, outcome)


def test_an_interrupted_repair_is_completed_without_write_txn_markers(
    outage, transport, connect_to, monkeypatch, caplog
):
    async def deny(*_):
        raise AccessError("denied")

    app = outage.apps["committed", "denied"]
    assert_marker_is_lost(transport, app)
    monkeypatch.setattr(marker_repair, "write_commit_markers", deny)
    interrupt_repair(connect_to(outage.servers), app)
    assert get_transaction_state(transport, app.group) == "Ongoing"
    assert "aborts if no worker completes it within 600 s" in caplog.text
    create_successor(transport, app.group, f"{app.group}-second")
    assert_outcome_applies(transport, app, "committed")


def test_a_delayed_marker_does_not_commit_a_later_transaction(connect_to, kafka, unique):
    transport = connect_to(kafka)
    (partition,) = create_topic(transport, unique)
    app = App(transport, unique, partition)
    producer = app.producer._sender.producer_id, app.producer._sender.epoch
    app.reset()
    app.send(b"never committed")
    with pytest.raises(BrokerError, match="INVALID_PRODUCER_EPOCH"):
        transport.run(write_commit_markers(transport._cluster, unique, producer, [partition], None))
    app.reset()
    assert read_values(transport, partition) == []


def test_coordinator_partitions_are_those_that_the_broker_chooses(outage, transport):
    partitions = Client(outage.servers).list_topics()[TRANSACTION.topic]
    transport.run(transport._cluster.fetch_metadata([]))
    for key in ["polygenelubricants", *(f"caf\u00e9-\U0001f600-{n}" for n in range(30))]:
        request = apis.FIND_COORDINATOR(key=key, type=TRANSACTION.key_type)
        coordinator = transport.run(transport._cluster.send_to_any_broker(request))
        leader = partitions[get_coordinator_partition_index(key, len(partitions))].leader
        assert transport._cluster.brokers[leader].port == coordinator.port


def test_the_ids_of_other_applications_are_not_touched(outage, transport, monkeypatch):
    app = outage.apps["committed", "other-application"]
    checks = count_checks(monkeypatch)
    create_successor(transport, app.group, "successor", pattern="committed-other")
    wait_until(lambda: checks)
    assert_marker_is_lost(transport, app)
    assert get_transaction_state(transport, app.group) == "CompleteCommit"


def count_checks(monkeypatch):
    """Return a list that gets one item for each completed check of any `MarkerMonitor`."""
    check_targets, checks = marker_monitor.MarkerMonitor._check_targets, []

    async def check_and_count(monitor, targets):
        await check_targets(monitor, targets)
        checks.append(monitor)

    monkeypatch.setattr(marker_monitor, "CHECK_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(marker_monitor.MarkerMonitor, "_check_targets", check_and_count)
    return checks


def test_another_applications_transaction_disturbs_no_idle_worker(
    connect_to, kafka, unique, monkeypatch
):
    transport = connect_to(kafka, transaction_timeout=120)
    (partition,) = create_topic(transport, unique)
    idle, other = App(transport, unique, partition), App(transport, f"{unique}-other", partition)
    idle.send(b"first")
    idle.commit(1)
    other.send(b"other")
    checks = count_checks(monkeypatch)
    create_successor(transport, unique, f"{unique}-successor")
    wait_until(lambda: len(checks) == 1)
    end_offset = get_offset(transport, partition, "end")
    wait_until(lambda: len(checks) == 3)
    assert get_offset(transport, partition, "end") == end_offset  # the repair ran only once

    idle.send(b"second")
    idle.commit(2)
    other.commit()
    assert read_values(transport, partition) == [b"first", b"other", b"second"]
