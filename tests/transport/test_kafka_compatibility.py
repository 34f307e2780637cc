"""The limits of other brokers and of managed clusters, imitated by the proxy."""

import re
import threading
import time
from io import BytesIO

import pytest

from pystreams.errors import ConfigError
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.error_codes import ErrorCode
from pystreams.transport.kafka.wire import Api
from pystreams.transport.protocol import NewTopic, TransactionScope
from tests.transport.helpers import (
    App,
    append_records,
    build_accumulator,
    limit_versions,
    poll_values,
    read_values,
    reject_segment_configs,
    rewrite_response,
)

SEGMENT_CONFIGS = {"segment.bytes": str(50 << 20), "segment.ms": "600000"}


def test_the_lowest_negotiable_versions_work(proxy, proxied, unique, partition):
    negotiable = [api for api in vars(apis).values() if isinstance(api, Api) and api.lower_versions]
    limit_versions(proxy, {api.key: min(api.lower_versions) for api in negotiable})
    app = App(proxied, unique, partition)
    app.send(b"purged", b"kept")
    app.commit()
    proxied.run(proxied.delete_records({partition: 1}))
    assert (read_values(proxied, partition, 1), app.get_committed_offset()) == ([b"kept"], 1)
    proxied.run(proxied.delete_topics([unique]))
    assert all(proxy.requests[api.key] for api in negotiable)


def test_an_unsupported_version_is_named(proxy, proxied, partition):
    limit_versions(proxy, {apis.PRODUCE.key: 6})
    with pytest.raises(ConfigError, match=r"to 6 of Produce, .* one of \[7, 8\]"):
        append_records(proxied, partition, [b"a"])


def test_transactions_work_without_the_transaction_admin_apis(proxy, proxied, unique, partition):
    limit_versions(proxy, {apis.DESCRIBE_TRANSACTIONS.key: None, apis.LIST_TRANSACTIONS.key: None})
    scope = TransactionScope(re.compile(unique), unique, [unique], [unique])
    app = App(proxied, unique, partition, get_scope=lambda: scope)
    app.send(b"aborted")
    app.reset()
    for offset in range(3):
        app.send(b"kept")
        app.commit(offset)
    assert read_values(proxied, partition) == [b"kept"] * 3


@pytest.mark.parametrize("code", [ErrorCode.INVALID_CONFIG, ErrorCode.POLICY_VIOLATION])
def test_a_topic_is_created_without_rejected_optional_configs(proxy, proxied, unique, code):
    reject_segment_configs(proxy, code)
    config = SEGMENT_CONFIGS | {"cleanup.policy": "compact"}
    with pytest.raises(ConfigError, match="segment configs cannot be set"):
        proxied.run(proxied.create_topics([NewTopic(unique, 1, config, ["segment.ms"])]))

    proxied.run(proxied.create_topics([NewTopic(unique, 1, config, SEGMENT_CONFIGS)]))
    actual = proxied.run(proxied.describe_topic_configs([unique]))[unique]
    assert actual["cleanup.policy"] == "compact"
    assert actual["segment.ms"] != config["segment.ms"]


def test_optional_configs_are_set_where_they_are_accepted(transport, unique):
    transport.run(transport.create_topics([NewTopic(unique, 1, SEGMENT_CONFIGS, SEGMENT_CONFIGS)]))
    actual = transport.run(transport.describe_topic_configs([unique]))[unique]
    assert SEGMENT_CONFIGS.items() <= actual.items()


def throttle_once(proxy, api, milliseconds):
    rewrite_response(proxy, api, lambda response: response._replace(throttle_ms=milliseconds))


def test_a_commit_does_not_use_a_muted_connection(proxy, proxied, unique, partition):
    app = App(proxied, unique, partition)
    muted_threads = set()

    def throttle(request, forward):
        muted_threads.add(threading.current_thread())  # the proxy has one for each connection
        response = forward()
        decoded = apis.PRODUCE.response.decode(BytesIO(response[4:]))
        return response[:4] + apis.PRODUCE.response.encode(decoded._replace(throttle_ms=600_000))

    def forward_unless_muted(request, forward):
        muted_requests.extend([request] * (threading.current_thread() in muted_threads))
        return forward()

    muted_requests = []
    proxy.overrides = dict.fromkeys(range(100), forward_unless_muted) | {apis.PRODUCE.key: throttle}
    app.send(b"a")
    app.commit()
    assert app.producer.is_throttled
    assert (read_values(proxied, partition), muted_requests) == ([b"a"], [])

    proxied.start(app.producer.send(build_accumulator(proxied, partition, [b"b"])))
    time.sleep(0.3)
    assert proxy.requests[apis.PRODUCE.key] == proxy.requests[apis.ADD_PARTITIONS_TO_TXN.key] == 1


def test_throttling_does_not_count_against_the_transaction_timeout(
    connect_to, proxy, unique, partition
):
    app = App(connect_to(proxy.address, transaction_timeout=2), unique, partition)
    throttle_once(proxy, apis.PRODUCE, 4000)
    for offset, value in enumerate([b"a", b"b"]):
        app.send(value)
        app.commit(offset)
    assert not app.producer.is_throttled
    assert read_values(app.transport, partition) == [b"a", b"b"]


def test_a_throttled_fetch_delays_the_next_one(proxy, proxied, partition):
    append_records(proxied, partition, [b"a"])
    rewrite_response(
        proxy, apis.FETCH, lambda response: response._replace(throttle_ms=500, topics=[])
    )
    started_at = time.monotonic()
    assert poll_values(proxied.open_reader(partition, 0), 1) == [b"a"]
    assert time.monotonic() - started_at >= 0.5


def test_an_unknown_server_error_for_a_whole_fetch_is_retried(proxy, proxied, partition):
    append_records(proxied, partition, [b"a"])
    rewrite_response(proxy, apis.FETCH, lambda r: r._replace(error=-1, topics=[]), times=2)
    assert read_values(proxied, partition) == [b"a"]
