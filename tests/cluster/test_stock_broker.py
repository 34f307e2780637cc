"""One broker with Kafka's own defaults: a week's retention, topics created on demand, and a
transaction log that wants three replicas."""

from datetime import timedelta

from pystreams import TumblingWindows
from pystreams.errors import ConfigError, MissingTopicError
from tests.cluster.launch import set_connect_timeout
from tests.cluster.topologies import count
from tests.helpers import wait_until
from tests.servers.kafka import KafkaCluster

DAY = 86_400_000
LONG_AGO = 1_500_000_000_000
DEFAULTS = [
    "auto.create.topics.enable",
    "log.retention.ms",
    "transaction.state.log.min.isr",
    "transaction.state.log.replication.factor",
]


def by_value(builder, name):
    grouped = builder.stream(f"{name}.in").select_key(lambda key, value: value)
    grouped = grouped.repartition(name="values").group_by_key()
    grouped.count(store="counts").to_stream().to(f"{name}.out")
    windows = TumblingWindows(timedelta(hours=1), grace=timedelta(0))
    grouped.windowed_by(windows).count(store="hourly")


def check_internal_topics(fixture, **settings):
    client = fixture.client
    client.create(fixture.source, fixture.sink, partitions=3, config={"retention.ms": "-1"})
    fixture.send((None, f"v{number % 10}", LONG_AGO + number) for number in range(100))
    fixture.await_processed(fixture.start(by_value, **settings))
    assert fixture.read_counts() == {f"v{number}": 10 for number in range(10)}

    topics = {
        name.removeprefix(f"{fixture.name}-"): name
        for name in client.list_topics(f"{fixture.name}-")
    }
    configs = {short: client.get_topic_config(name) for short, name in topics.items()}
    assert {
        short: (len(client.list_topics()[topics[short]]), config["cleanup.policy"])
        for short, config in configs.items()
    } == {
        "values-repartition": (3, "delete"),
        "counts-changelog": (3, "compact"),
        "hourly-changelog": (3, "compact"),
        "meta": (2, "compact"),
    }
    assert configs["values-repartition"]["retention.ms"] == "-1"
    # The broker rolls and compacts segments by these timestamps.
    consumer = client.create_consumer(topics["hourly-changelog"])
    assert wait_until(lambda: consumer.poll(0.1), "a record").timestamp()[1] > LONG_AGO + 365 * DAY
    consumer.close()


def test_internal_topics_have_their_settings(fixture):
    check_internal_topics(fixture)


def test_a_changelog_made_by_hand_that_would_lose_data_is_refused(fixture):
    fixture.create()
    fixture.client.create(
        f"{fixture.name}-counts-changelog", partitions=2, config={"retention.ms": "1000"}
    )
    assert "set cleanup.policy=compact" in fixture.start(count).await_failure(ConfigError)


def test_on_a_stock_broker(java, create_fixture, tmp_path):
    """One test, since it takes a broker of its own."""
    with KafkaCluster(tmp_path / "kafka", properties=dict.fromkeys(DEFAULTS)) as cluster:
        fixture = create_fixture(cluster.bootstrap_servers)
        assert fixture.source in fixture.start(by_value).await_failure(MissingTopicError)
        assert fixture.client.list_topics(fixture.name) == {}

        fixture.client.create(f"{fixture.name}x.in", f"{fixture.name}x.out")
        needs_transactions = create_fixture(cluster.bootstrap_servers, f"{fixture.name}x")
        process = needs_transactions.spawn(count, before=[(set_connect_timeout, 5)])

        check_internal_topics(fixture, processing_guarantee="at_least_once")
        message = process.await_error_message()
        assert message.startswith("ConfigError: This cluster cannot host transactions")
        assert "transaction.state.log.replication.factor=1" in message
        fixture.close()
