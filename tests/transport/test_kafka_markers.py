"""Transactions that end while their partitions have no leader, which loses their markers."""

from contextlib import closing

import pytest
from confluent_kafka import admin

from pystreams.errors import AccessError
from pystreams.record import TopicPartition
from pystreams.security import Security
from pystreams.transport.kafka import KafkaTransport
from tests.cluster.client import Client
from tests.helpers import wait_until
from tests.servers.kafka import KafkaCluster
from tests.transport.helpers import App, build_accumulator, read_values
from tests.transport.marker_helpers import start_commits, wait_for_futures

PROPERTIES = {
    "offsets.topic.replication.factor": 1,
    "min.insync.replicas": 1,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "super.users": "User:ANONYMOUS",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.login.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain."
    'PlainLoginModule required user_app="secret";',
}
# The broker that goes down holds the offsets, and each topic but the last.
TOPICS = ["readable", "write-only", "elsewhere"]
SCENARIOS = ["committed", "interrupted", "followed", "aborted"]


def create_topics(cluster, stopped_broker):
    owner = admin.AdminClient({"bootstrap.servers": cluster.bootstrap_servers})
    leaders = dict.fromkeys(TOPICS, stopped_broker) | {"elsewhere": stopped_broker % 3 + 1}
    replicas = {topic: [[leader]] * len(SCENARIOS) for topic, leader in leaders.items()}
    wait_for_futures(
        owner.create_topics([admin.NewTopic(t, len(SCENARIOS), -1, replicas[t]) for t in TOPICS])
    )
    topic = (admin.ResourceType.TOPIC, "write-only", admin.ResourcePatternType.LITERAL)
    right = ("User:app", "*", admin.AclOperation.WRITE, admin.AclPermissionType.ALLOW)
    # Any ACL on the cluster denies WriteTxnMarkers, so commits are repaired in transactions.
    resource = (admin.ResourceType.BROKER, "kafka-cluster", admin.ResourcePatternType.LITERAL)
    describe = ("User:app", "*", admin.AclOperation.DESCRIBE, admin.AclPermissionType.ALLOW)
    wait_for_futures(owner.create_acls([admin.AclBinding(*resource, *describe)]))
    wait_for_futures(owner.create_acls([admin.AclBinding(*topic, *right)]))


def is_read_denied(transport):
    try:
        transport.run(transport.fetch_records(TopicPartition("write-only", 0), 0))
    except AccessError:
        return True


async def send_and_abort(app):
    """The producer runs this as soon as its commit has returned."""
    await app.producer.send(build_accumulator(app.transport, app.partition, [b"never committed"]))
    await app.producer.reset()


@pytest.fixture(scope="module")
def cluster(java, tmp_path_factory):
    directory, listeners = tmp_path_factory.mktemp("kafka"), {"LOGIN": "SASL_PLAINTEXT"}
    with KafkaCluster(directory, 3, PROPERTIES, listeners=listeners) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def apps(cluster):
    """Apps by topic and scenario, whose second transaction ended during an outage."""
    transport = KafkaTransport(
        cluster.address(listener="LOGIN"),
        security=Security(tls=False, mechanism="PLAIN", username="app", password="secret"),
        outage_timeout=90,
        transaction_timeout=120,
        session_timeout=120,
    )
    with closing(transport), pytest.MonkeyPatch.context() as patch:
        apps = {
            (topic, scenario): App(transport, f"{topic}-{scenario}", TopicPartition(topic, number))
            for topic in TOPICS
            for number, scenario in enumerate(SCENARIOS)
        }
        stopped_broker = (
            Client(cluster.bootstrap_servers).list_topics()["__consumer_offsets"][0].leader
        )
        create_topics(cluster, stopped_broker)
        for app in apps.values():
            app.source = TopicPartition("readable", 0)
            app.send(b"before")
            app.commit(1)
        wait_until(lambda: is_read_denied(transport))

        jobs, resume_commits = start_commits(apps.values(), patch)
        cluster.stop(stopped_broker)
        for (_, scenario), app in apps.items():
            if scenario in ("interrupted", "aborted"):
                app.producer._transaction.is_committing = scenario == "interrupted"
                jobs[app].cancel()
                jobs[app] = transport.start(app.producer.reset())
            elif scenario == "followed":
                jobs[app] = transport.start(send_and_abort(app))
        transport.run(resume_commits())
        cluster.start(stopped_broker)
        wait_for_futures(jobs)
        yield apps


@pytest.fixture
def reader(cluster, connect_to):
    return connect_to(cluster.bootstrap_servers)


@pytest.mark.parametrize("scenario", ["committed", "interrupted", "followed"])
@pytest.mark.parametrize("topic", TOPICS)
def test_a_commit_takes_effect_whole(apps, reader, topic, scenario):
    app = apps[topic, scenario]
    assert read_values(reader, app.partition) == [b"before", b"during"]
    assert app.get_committed_offset() == 2


@pytest.mark.parametrize("topic", TOPICS)
def test_the_next_commit_does_not_revive_what_was_aborted(apps, reader, topic):
    app = apps[topic, "aborted"]
    app.send(b"after")
    app.transport.run(app.producer.commit({}, app.generation))
    assert read_values(reader, app.partition) == [b"before", b"after"]
    assert app.get_committed_offset() == 1
