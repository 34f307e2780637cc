"""Bootstrap, broker failures, and misconfigured clusters."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pystreams.errors import ConfigError, MissingTopicError, StreamsError, UnavailableError
from pystreams.record import TopicPartition
from pystreams.transport.kafka import KafkaTransport, apis, broker_fetcher, fetcher
from pystreams.transport.kafka.settings import parse_servers
from pystreams.transport.protocol import CommitFailedError
from tests.helpers import wait_until
from tests.servers import find_free_ports
from tests.servers.kafka import KafkaCluster
from tests.transport.helpers import (
    App,
    append_records,
    build_values,
    create_topic,
    inject_response,
    join_group,
    poll_values,
    read_values,
    rewrite_response,
)


def test_bootstrap_servers_are_parsed():
    assert parse_servers("a, b:1,[::1]:2") == [("a", 9092), ("b", 1), ("::1", 2)]


@pytest.mark.parametrize("servers", ["", "a:b", "a:1,", "a:99999", "kafka://a:1", "me:secret@a:1"])
def test_malformed_servers_are_refused_unquoted(servers):
    with pytest.raises(ConfigError, match="bootstrap_servers") as caught:
        KafkaTransport(servers)
    assert "secret" not in str(caught.value)


def test_an_unknown_compression_is_refused():
    with pytest.raises(ConfigError, match="brotli"):
        KafkaTransport("127.0.0.1:1", compression="brotli")


@pytest.mark.parametrize("silent", [True, False])
def test_an_unreachable_broker_is_named_at_first_contact(connect_to, proxy, silent):
    proxy.refusing = not silent
    proxy.stall()
    transport = connect_to(proxy.address, connect_timeout=0.3, outage_timeout=600)
    with pytest.raises(UnavailableError, match=f"Cannot reach Kafka at {proxy.address}"):
        transport.run(transport.describe_topics())


def test_one_live_bootstrap_server_is_enough(connect_to, kafka, proxy):
    proxy.refusing = True
    transport = connect_to(f"{proxy.address},{kafka}")
    assert transport.run(transport.get_cluster_id())


def test_bootstrap_servers_are_tried_again_when_known_brokers_are_gone(proxy, proxied, partition):
    (closed_port,) = find_free_ports(1)

    def moved(response):
        return response._replace(
            brokers=[item._replace(port=closed_port) for item in response.brokers]
        )

    rewrite_response(proxy, apis.METADATA, moved, times=4)
    assert append_records(proxied, partition, [b"a"]) == {partition: 1}


def test_another_cluster_at_the_same_address_is_refused(proxy, proxied):
    proxied.run(proxied.get_cluster_id())
    rewrite_response(proxy, apis.METADATA, lambda response: response._replace(cluster_id="another"))
    with pytest.raises(ConfigError, match="cluster another"):
        proxied.run(proxied.describe_topics())


def test_a_broker_that_is_too_old_is_refused(proxy, proxied):
    inject_response(proxy, apis.API_VERSIONS, (0, [(apis.METADATA.key, 0, 9)]))
    with pytest.raises(ConfigError, match=r"Kafka 3\.0"):
        proxied.run(proxied.describe_topics())


@pytest.mark.parametrize("response", [b"\0", b"\x7f\0\0\0" + bytes(40)])
def test_a_malformed_response_costs_only_its_connection(proxy, proxied, response):
    proxy.intercept(apis.METADATA.key, lambda *_: response)
    assert proxied.run(proxied.get_cluster_id())


def test_close_ends_a_blocked_run_and_the_thread(proxy, partition):
    before = set(threading.enumerate())
    transport = KafkaTransport(proxy.address, outage_timeout=600)
    (io_thread,) = set(threading.enumerate()) - before
    reader = transport.open_reader(partition, 0)
    wait_until(lambda: reader.is_caught_up)
    proxy.stall()
    running = threading.Event()

    async def stuck():
        running.set()
        await transport.describe_topics()

    with ThreadPoolExecutor() as executor:
        blocked = executor.submit(transport.run, stuck())
        wait_until(running.is_set)
        transport.close()
        assert "closed" in str(blocked.exception(30))
    wait_until(lambda: not io_thread.is_alive())
    for late in (reader.poll, lambda: transport.run(asyncio.sleep(0))):
        with pytest.raises(StreamsError, match="closed"):
            late()


def test_a_refused_topic_is_an_error(connect_to, kafka, transport, unique):
    with pytest.raises(ConfigError, match="replication_factor"):
        create_topic(connect_to(kafka, replication_factor=99), unique)
    with pytest.raises(ConfigError, match=r"no\.such\.setting"):
        create_topic(transport, unique, 1, {"no.such.setting": "1"})


def test_a_single_broker_with_default_settings(java, tmp_path, connect_to):
    """It cannot host transactions or groups, and creates any topic that a client lets it."""
    defaults = dict.fromkeys(
        [
            "auto.create.topics.enable",
            "offsets.topic.replication.factor",
            "transaction.state.log.replication.factor",
            "transaction.state.log.min.isr",
        ]
    )
    with KafkaCluster(tmp_path, properties=defaults) as cluster:
        transport = connect_to(cluster.bootstrap_servers, connect_timeout=3)
        typo = TopicPartition("typo", 0)
        with ThreadPoolExecutor() as executor:
            writing = executor.submit(transport.run, transport.create_producer("app"))
            joining = executor.submit(join_group, transport, "app")
            with pytest.raises(MissingTopicError):
                append_records(transport, typo, [b"a"])
        with pytest.raises(ConfigError, match=r"transaction\.state\.log\.replication\.factor=1"):
            writing.result()
        with pytest.raises(ConfigError, match=r"offsets\.topic\.replication\.factor=1"):
            joining.result()
        assert transport.run(transport.describe_topics()) == {}


def commit_once(app, offset, values):
    """As a worker does: after a failure, the committed offset tells whether to try again."""
    while app.get_committed_offset() != offset:
        try:
            app.send(*values)
            app.commit(offset)
        except CommitFailedError:
            app.reset()
            app.rejoin()


def test_a_broker_restart_loses_and_repeats_nothing(java, tmp_path, connect_to):
    with KafkaCluster(tmp_path) as cluster, ThreadPoolExecutor() as executor:
        transport = connect_to(cluster.bootstrap_servers, outage_timeout=90)
        (partition,) = create_topic(transport, "log")
        app, reader = App(transport, "app", partition), transport.open_reader(partition, 0)
        commit_once(app, 1, [b"0"])
        cluster.kill()
        during = executor.submit(commit_once, app, 2, [b"1"])
        cluster.start()
        during.result()
        commit_once(app, 3, [b"2"])
        assert poll_values(reader, 3) == read_values(transport, partition) == build_values(3)


def test_losing_a_leader_or_a_follower_loses_and_repeats_nothing(
    java, tmp_path, connect_to, monkeypatch
):
    selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
    with KafkaCluster(tmp_path, 3, {"replica.selector.class": selector}) as cluster:
        transport = connect_to(cluster.bootstrap_servers, outage_timeout=90)
        partitions = create_topic(transport, "log", 3)
        apps = [App(transport, f"app-{item.partition}", item) for item in partitions]
        readers = [transport.open_reader(item, 0) for item in partitions]
        monkeypatch.setattr(fetcher, "REPLICA_LEASE_SECONDS", 0.5)
        follower_reads, send_fetch = set(), broker_fetcher.send_fetch

        async def record_fetch(cluster, address, *arguments, is_follower):
            results = await send_fetch(cluster, address, *arguments, is_follower=is_follower)
            for partition, result in results.items():
                if is_follower and not isinstance(result, Exception) and result.batches:
                    follower_reads.add((str(address), partition))
            return results

        monkeypatch.setattr(broker_fetcher, "send_fetch", record_fetch)
        in_rack = connect_to(cluster.bootstrap_servers, client_rack="rack-1", outage_timeout=90)
        rack_readers = []
        for step, value in enumerate(build_values(4)):
            if step == 2:
                rack_readers = [in_rack.open_reader(p, 0, allows_follower=True) for p in partitions]
                wait_until(lambda: len(follower_reads) == 2, "reads from the rack's followers")
                assert {address for address, _ in follower_reads} == {cluster.address(1)}
                cluster.kill(1)  # each broker leads one partition
            for app in apps:
                commit_once(app, step, [value])
        for partition, reader in zip(partitions, readers, strict=True):
            assert poll_values(reader, 4) == read_values(transport, partition) == build_values(4)
        assert [poll_values(reader, 4) for reader in rack_readers] == [build_values(4)] * 3
