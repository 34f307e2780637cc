"""Faults of the brokers, the network and other clients. Each verifies that it took effect."""

import random
import shutil
import signal
import time
import uuid
from contextlib import closing

from aiokafka.protocol.types import Boolean, Float64, Int16, Int32

from pystreams.transport.kafka import KafkaTransport, apis
from pystreams.transport.kafka.wire import Api, Fields, iter_partitions, struct_array
from tests.faults import fault_injection
from tests.faults.scenario import (
    INSTANCE_INDEXES,
    PARTITION_COUNT,
    SESSION_SECONDS,
    TRANSACTION_TIMEOUT_SECONDS,
    UNREPLICATED_BROKER,
)
from tests.faults.shop import INPUTS, OUTPUTS
from tests.helpers import DEADLINE, wait_until
from tests.transport.helpers import remove_records, rewrite_response

API_KEYS = {
    "produce": apis.PRODUCE.key,
    "offsets": apis.TXN_OFFSET_COMMIT.key,
    "commit": apis.END_TXN.key,
}
QUOTAS = {
    "produce": (apis.PRODUCE, "producer_byte_rate", 30_000),
    "fetch": (apis.FETCH, "consumer_byte_rate", 15_000),
}

_QUOTA_ENTITY = struct_array(type=apis.Text, name=apis.Text)
_ALTER_CLIENT_QUOTAS = Api(
    "AlterClientQuotas",
    49,
    0,
    Fields(
        entries=struct_array(
            entity=_QUOTA_ENTITY,
            operations=struct_array(key=apis.Text, value=Float64, remove=Boolean),
        ),
        validate_only=Boolean,
    ),
    Fields(
        throttle_ms=Int32,
        entries=struct_array(error=Int16, message=apis.Text, entity=_QUOTA_ENTITY),
    ),
)


def restart_broker(scenario):
    scenario.random.choice([scenario.cluster.stop, scenario.cluster.kill])()
    scenario.cluster.start()


def lose_leader(scenario):
    """Kill the leader of a partition that every commit depends on."""
    topic = scenario.random.choice(
        ["__transaction_state", "__consumer_offsets", scenario.compacted_topic]
    )

    leader = _wait_until_in_sync(scenario)[topic][0].leader
    scenario.cluster.kill(leader)
    scenario.await_processed()
    scenario.cluster.start(leader)


def cut_connections(scenario):
    for _ in range(scenario.random.randint(1, 8)):
        scenario.proxies[scenario.choose_instance()].cut()
        time.sleep(scenario.random.random() / 4)


def isolate(scenario):
    """Disconnect or stall one instance for longer than its session timeout."""
    proxy = scenario.proxies[scenario.choose_instance()]
    if scenario.random.random() < 0.5:
        proxy.refusing = True
        proxy.cut()
    else:
        proxy.stall()
    time.sleep(SESSION_SECONDS)
    scenario.await_processed()
    proxy.refusing = False
    proxy.resume()


def drop_response(request, scenario):
    """The broker processes a request, but the instance gets no response."""
    lost = []
    scenario.proxies[scenario.choose_instance()].intercept(
        API_KEYS[request], lambda _, forward: lost.append(forward())
    )
    wait_until(lambda: lost, f"a {request} request", *scenario.watched)


def end_instance_during_outage(how, scenario):
    """End an instance while its transaction is open and the only broker is down."""
    index = _suspend_before_commit(scenario)
    scenario.cluster.stop()
    _end_suspended_instance(how, scenario, index)
    scenario.cluster.start()


def lose_markers(how, scenario):
    """End an instance's transaction, and the instance, while two of its topics have no leader."""
    index = _suspend_before_commit(scenario, f"{scenario.name}.passages")
    suspended_at = time.monotonic()
    scenario.cluster.stop(UNREPLICATED_BROKER)
    if how == "commit":
        instance = scenario.instances.pop(index)
        instance.send_signal(signal.SIGCONT)
        time.sleep(0.5)  # it sends EndTxn, but cannot confirm the markers
        instance.kill()
    else:
        _end_suspended_instance(how, scenario, index)
        time.sleep(max(0, suspended_at + TRANSACTION_TIMEOUT_SECONDS + 2 - time.monotonic()))
    scenario.cluster.start(UNREPLICATED_BROKER)
    if scenario.random.random() < 0.5:  # the successor then has another transactional id
        shutil.rmtree(scenario.state_dir(index), ignore_errors=True)


def elect_unclean_leader(scenario):
    """Truncate an input below its committed offsets. The app must stop, and with offset_reset
    read every record that the new leader has at those offsets."""
    cluster, client, topic = scenario.cluster, scenario.client, f"{scenario.name}.scans"
    leader, follower = scenario.random.sample(_wait_until_in_sync(scenario)[topic][0].replicas, 2)
    cluster.stop(follower)
    start_offsets = client.get_end_offsets(topic)
    wait_until(
        lambda: _has_passed(client.get_end_offsets(topic), start_offsets, 20),
        "unreplicated input",
        interval=scenario.poll_interval,
    )
    with scenario.traffic.paused():
        scenario.await_processed()
        lost_ends = client.get_end_offsets(topic)
        cluster.kill(leader)
        cluster.start(follower)
        wait_until(
            lambda: all(p.leader == follower for p in client.list_topics()[topic].values()),
            "the election",
            interval=scenario.poll_interval,
        )
        cluster.start(leader)
        scenario.traffic.replace_producer()
    for index in INSTANCE_INDEXES:
        _await_truncation_error(scenario, index)
    wait_until(
        lambda: _has_passed(client.get_end_offsets(topic), lost_ends, 1),
        "new input at those offsets",
        interval=scenario.poll_interval,
    )
    scenario.start(0)
    _await_truncation_error(scenario, 0)
    scenario.start(0, offset_reset="earliest").await_running()
    scenario.await_processed()
    scenario.instances.pop(0).stop()


def send_empty_fetches(scenario):
    """Remove the records from most fetch responses, while an instance restores its state."""
    empty_responses, probability = [], scenario.random.choice([0.5, 0.9, 1.0])
    rng = random.Random(scenario.random.random())

    def change(response):
        if rng.random() < probability and any(row.records for _, row in iter_partitions(response)):
            empty_responses.append(response)
            return remove_records(response)
        return response

    index = scenario.choose_instance()
    scenario.instances.pop(index).stop()
    shutil.rmtree(scenario.state_dir(index))
    instance = scenario.start(index)
    wait_until(lambda: instance.state != "created", "the instance to start", instance)
    for proxy in scenario.proxies.values():
        rewrite_response(proxy, apis.FETCH, change, times=None)
    time.sleep(2)
    wait_until(lambda: len(empty_responses) > 10, "empty fetch responses", *scenario.watched)
    for proxy in scenario.proxies.values():
        proxy.overrides.clear()


def apply_quota(kind, scenario):
    """Limit the app's produce or fetch rate to less than it needs."""
    api, key, bytes_per_second = QUOTAS[kind]
    throttled = []

    def record_throttling(response):
        throttled.extend([response] * (response.throttle_ms > 0))
        return response

    for proxy in scenario.proxies.values():
        rewrite_response(proxy, api, record_throttling, times=None)
    started_at, rates = time.monotonic(), []

    def is_throttled():
        # A busy machine sends less input, so the rate is halved every 5 s until it has an effect.
        if time.monotonic() - started_at >= 5 * len(rates):
            rates.append(bytes_per_second >> len(rates))
            _set_quota(scenario, key, rates[-1])
        return len(throttled) > 2

    wait_until(is_throttled, "throttled requests", *scenario.watched)
    _set_quota(scenario, key, None)
    for proxy in scenario.proxies.values():
        proxy.overrides.clear()


def hold_foreign_transaction(scenario):
    """Another producer keeps a transaction open on one partition of each input and output, for
    longer than the windows' grace and the check for lost markers, and then aborts it."""
    producer = scenario.client.create_producer(**{"transactional.id": f"{scenario.name}-foreign"})
    producer.init_transactions(DEADLINE)
    producer.begin_transaction()
    for topic in INPUTS + OUTPUTS:
        partition = scenario.random.randrange(PARTITION_COUNT)
        producer.produce(f"{scenario.name}.{topic}", b"never committed", b"foreign", partition)
    assert producer.flush(DEADLINE) == 0
    time.sleep(5)
    producer.abort_transaction(DEADLINE)


def _suspend_before_commit(scenario, topic=None):
    index, token = scenario.choose_instance(), uuid.uuid4().hex
    scenario.instances[index].call(fault_injection.suspend_before_commit, topic, token)
    scenario.instances[index].await_line(token)
    return index


def _end_suspended_instance(how, scenario, index):
    instance = scenario.instances.pop(index)
    if how == "stop":
        instance.send_signal(signal.SIGCONT)
        instance.send_signal(signal.SIGTERM)
        instance.wait()  # with any status, because its last commit cannot be confirmed
    instance.kill()


def _await_truncation_error(scenario, index):
    message = scenario.instances.pop(index).await_error_message()
    assert message.startswith("OffsetError") and "truncated" in message, message


def _has_passed(offsets, earlier_offsets, margin):
    return all(
        offsets[partition] >= offset + margin for partition, offset in earlier_offsets.items()
    )


def _wait_until_in_sync(scenario):
    """Return the partitions of all topics."""

    def describe_if_in_sync():
        topics = scenario.client.list_topics()
        partitions = [partition for topic in topics.values() for partition in topic.values()]
        return all(len(p.isrs) == len(p.replicas) and p.leader > 0 for p in partitions) and topics

    return wait_until(
        describe_if_in_sync,
        "all replicas to be in sync",
        *scenario.watched,
        interval=scenario.poll_interval,
    )


def _set_quota(scenario, key, bytes_per_second):
    operations = [(key, bytes_per_second or 0, bytes_per_second is None)]
    entries = [([("client-id", scenario.name)], operations)]
    request = _ALTER_CLIENT_QUOTAS(entries=entries, validate_only=False)
    with closing(KafkaTransport(scenario.cluster.bootstrap_servers)) as transport:
        (entry,) = transport.run(transport._cluster.send_to_any_broker(request)).entries
    assert not entry.error, entry.message
