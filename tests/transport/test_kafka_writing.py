"""Delivery and commits when the broker or the network misbehaves."""

import random
import threading

import pytest

from pystreams.errors import (
    AccessError,
    ConfigError,
    RecordTooLargeError,
    StreamsError,
    UnavailableError,
)
from pystreams.transport.kafka import apis
from pystreams.transport.kafka.error_codes import ErrorCode
from pystreams.transport.protocol import CommitFailedError
from tests.helpers import wait_until
from tests.transport.helpers import (
    App,
    append_records,
    build_accumulator,
    build_produce_error,
    build_values,
    create_topic,
    drop_response,
    get_offset,
    inject_response,
    poll_values,
    read_records,
    read_values,
    set_outage_timeout,
)


@pytest.fixture
def app(proxied, unique, partition):
    return App(proxied, unique, partition)


@pytest.mark.parametrize(
    ("api", "transactional"),
    [
        (apis.PRODUCE, False),
        (apis.OFFSET_COMMIT, False),
        (apis.PRODUCE, True),
        (apis.ADD_PARTITIONS_TO_TXN, True),
        (apis.ADD_OFFSETS_TO_TXN, True),
        (apis.TXN_OFFSET_COMMIT, True),
        (apis.END_TXN, True),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_lost_response_loses_and_repeats_nothing(
    proxy, proxied, unique, partition, api, transactional
):
    app = App(proxied, unique, partition, transactional)
    drop_response(proxy, api)
    for offset, value in enumerate(build_values(3)):
        app.send(value)
        app.commit(offset)
    assert (read_values(proxied, partition), app.get_committed_offset()) == (build_values(3), 2)
    assert proxy.requests[api.key] > 3


def test_random_disconnects_lose_and_repeat_nothing(app, proxy, transport, partition):
    rng = random.Random(2)
    for api in (apis.PRODUCE, apis.TXN_OFFSET_COMMIT, apis.END_TXN, apis.ADD_PARTITIONS_TO_TXN):
        for _ in range(30):
            handlers = [
                lambda *_: None,
                lambda _, forward: forward() and None,
                lambda _, forward: forward(),
            ]
            proxy.intercept(api.key, rng.choice(handlers))
    values = build_values(200, 20_000)
    for start in range(0, 200, 40):
        app.send(*values[start : start + 40])
        app.commit(start)
    assert read_values(transport, partition) == values


@pytest.mark.parametrize(
    "code",
    [
        ErrorCode.NOT_LEADER_OR_FOLLOWER,
        ErrorCode.NOT_ENOUGH_REPLICAS,
        ErrorCode.UNKNOWN_SERVER_ERROR,
    ],
)
def test_a_batch_is_retried_in_order(app, proxy, partition, code):
    app.send(b"0")
    inject_response(proxy, apis.PRODUCE, build_produce_error(partition, code), times=3)
    app.send(b"1")
    app.send(b"2")
    app.commit()
    assert read_values(app.transport, partition) == build_values(3)


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (ErrorCode.TOPIC_AUTHORIZATION_FAILED, AccessError),
        (ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, CommitFailedError),
        (ErrorCode.INVALID_PRODUCER_EPOCH, CommitFailedError),
        (999, StreamsError),
    ],
)
def test_a_failed_batch_stops_the_commit_and_reset_recovers(app, proxy, partition, code, error):
    app.send(b"aborted")
    inject_response(proxy, apis.PRODUCE, build_produce_error(partition, code))
    with pytest.raises(error, match=partition.topic):
        app.send(b"refused")
    with pytest.raises(CommitFailedError):
        app.commit()
    assert proxy.requests[apis.END_TXN.key] == 0

    app.reset()
    app.send(b"kept")
    app.commit()
    assert read_values(app.transport, partition) == [b"kept"]


def test_a_commit_with_an_unknown_server_error_is_retried(app, proxy, partition):
    app.send(b"a")
    inject_response(proxy, apis.END_TXN, (0, ErrorCode.UNKNOWN_SERVER_ERROR))
    app.commit()
    assert (read_values(app.transport, partition), app.get_committed_offset()) == ([b"a"], 1)


def test_on_a_healthy_broker_no_commit_is_repeated(app, proxy):
    for offset in range(20):
        app.send(b"a")
        app.commit(offset)
    assert proxy.requests[apis.END_TXN.key] == 20


def test_a_cancelled_send_stops_the_commit(app, proxy, proxied, partition):
    has_arrived = threading.Event()
    release = threading.Event()
    proxy.intercept(apis.PRODUCE.key, lambda *_: has_arrived.set() or (release.wait(30) and None))
    job = proxied.start(app.producer.send(build_accumulator(proxied, partition, [b"a"])))
    wait_until(has_arrived.is_set)
    job.cancel()
    with pytest.raises(CommitFailedError):
        app.commit()
    release.set()


def test_sequences_wrap_to_zero(proxy, proxied, partition):
    sequences = []

    def record_sequence(request, forward):
        batch = request[request.rindex(partition.topic.encode()) + len(partition.topic) + 12 :]
        sequences.append(int.from_bytes(batch[53:57], signed=True))
        response = [(partition.topic, [(0, 0, 0, -1, 0, [], None)])], 0
        return request[4:8] + apis.PRODUCE.response.encode(response)

    proxy.intercept(apis.PRODUCE.key, record_sequence, times=3)
    producer = proxied.run(proxied.create_producer(None))
    producer._sender.sequences[partition] = 2**31 - 3
    for _ in range(3):
        proxied.run(producer.send(build_accumulator(proxied, partition, [b"a", b"b"])))
    assert sequences == [2**31 - 3, 2**31 - 1, 1]


@pytest.mark.parametrize("step", ["send", "commit", "reset"])
def test_every_step_has_a_deadline(app, proxy, step):
    set_outage_timeout(app.transport, 0.2)
    proxy.stall()
    with pytest.raises(UnavailableError, match=r"after trying for 0\.2 s"):
        app.send(b"a") if step == "send" else getattr(app, step)()


def test_a_delayed_commit_cannot_end_the_next_transaction(app, proxy, transport, partition):
    release, responses = threading.Event(), []

    def delay_request(request, forward):
        is_delayed.set()
        release.wait(30)
        responses.append(forward())

    app.send(b"committed")
    is_delayed = threading.Event()
    proxy.intercept(apis.END_TXN.key, delay_request)
    set_outage_timeout(app.transport, 2)
    app.commit()
    assert is_delayed.is_set()

    app.send(b"half of a transaction")
    release.set()
    wait_until(lambda: responses)
    app.reset()
    assert read_values(transport, partition) == [b"committed"]


def test_a_transaction_that_timed_out_fails_and_reset_recovers(
    connect_to, kafka, unique, partition
):
    app = App(connect_to(kafka, transaction_timeout=1), unique, partition)
    app.send(b"late")
    wait_until(lambda: get_offset(app.transport, partition, "stable") > 0)
    with pytest.raises(CommitFailedError):
        app.commit()
    app.reset()
    app.send(b"prompt")
    app.commit()
    assert read_values(app.transport, partition) == [b"prompt"]


def test_a_generation_that_the_broker_would_not_check_is_refused(app):
    app.generation = app.generation._replace(number=-1, member_id="")
    with pytest.raises(CommitFailedError):
        app.commit()


def test_stable_offsets_wait_for_an_open_transaction(app, proxy, transport, unique, partition):
    app.commit(1)
    assert app.get_committed_offset() == 1
    release = threading.Event()
    proxy.intercept(apis.END_TXN.key, lambda _, forward: release.wait(30) and forward())
    committing = threading.Thread(target=app.commit, args=[2])
    committing.start()
    wait_until(lambda: proxy.requests[apis.END_TXN.key] == 2)

    request_count = proxy.requests[apis.OFFSET_FETCH.key]
    job = app.transport.start(
        app.transport.fetch_committed_offsets(unique, [partition], stable=True)
    )
    wait_until(lambda: proxy.requests[apis.OFFSET_FETCH.key] > request_count + 2)
    assert not job.done()
    unstable = transport.run(transport.fetch_committed_offsets(unique, [partition], stable=False))
    assert unstable[partition].offset == 1
    release.set()
    committing.join()
    wait_until(job.done)
    assert job.result()[partition].offset == 2


@pytest.mark.parametrize("code", [14, 15, 16])
def test_a_loading_or_moved_coordinator_does_not_look_like_a_new_group(app, proxy, code):
    app.commit(9)
    inject_response(proxy, apis.OFFSET_FETCH, (0, [], code), times=2)
    assert app.get_committed_offset() == 9


@pytest.mark.parametrize("described", [True, False])
def test_batches_fit_a_small_topic_limit(proxy, proxied, unique, described):
    (partition,) = create_topic(proxied, unique, 1, {"max.message.bytes": "10000"})
    if described:
        proxied.run(proxied.describe_topic_configs([unique]))
    values = [*build_values(300, 100), bytes(9900), *build_values(300, 100)]
    assert append_records(proxied, partition, values) == {partition: len(values)}
    assert read_values(proxied, partition) == values
    if described:  # none is refused: five batches, the large record's own, and five more
        assert proxy.requests[apis.PRODUCE.key] == 11


def test_a_record_too_large_for_any_request_is_refused_unsent(proxy, proxied, partition):
    with pytest.raises(RecordTooLargeError):
        append_records(proxied, partition, [bytes(101 << 20)])
    assert proxy.requests[apis.PRODUCE.key] == 0


def test_one_request_carries_all_partitions(proxy, proxied, unique):
    partitions = create_topic(proxied, f"{unique}-a", 3) + create_topic(proxied, f"{unique}-b", 2)
    accumulator = proxied.create_accumulator()
    accumulator.add([(item, 0, None, None, []) for item in reversed(partitions)])
    ends = proxied.run(proxied.run(proxied.create_producer(None)).send(accumulator))
    assert ends == dict.fromkeys(partitions, 1)
    assert proxy.requests[apis.PRODUCE.key] == 1


def test_a_missing_timestamp_does_not_affect_adjacent_records(transport, partition):
    accumulator = transport.create_accumulator()
    accumulator.add([(partition, timestamp, None, b"", []) for timestamp in (-1, 5, -1, 0)])
    transport.run(transport.run(transport.create_producer(None)).send(accumulator))
    assert [record.timestamp for record in read_records(transport, partition)] == [-1, 5, -1, 0]


def test_a_refused_record_is_reported_in_the_brokers_message(transport, unique):
    (partition,) = create_topic(transport, unique, 1, {"cleanup.policy": "compact"})
    accumulator = transport.create_accumulator()
    accumulator.add([(partition, 0, None, b"keyless", [])])
    with pytest.raises(StreamsError, match="without key"):
        transport.run(transport.run(transport.create_producer(None)).send(accumulator))


def test_a_transaction_timeout_above_the_brokers_limit_is_named(connect_to, kafka, unique):
    transport = connect_to(kafka, transaction_timeout=10**6)
    with pytest.raises(ConfigError, match=r"transaction\.max\.timeout\.ms"):
        transport.run(transport.create_producer(unique))


def test_an_open_transaction_hides_its_records_and_all_after_them(app, transport, partition):
    assert app.send(b"a") == {partition: 1}
    append_records(transport, partition, [b"b"])
    assert (
        get_offset(transport, partition, "stable"),
        get_offset(transport, partition, "end"),
    ) == (0, 2)
    assert transport.run(transport.fetch_records(partition, 0)).next_offset == 0
    reader = transport.open_reader(partition, 0)
    wait_until(lambda: reader.is_caught_up)

    app.commit()
    assert poll_values(reader, 2) == [b"a", b"b"]


@pytest.mark.parametrize("transactional", [True, False])
def test_an_oversized_record_stops_the_commit(transport, unique, transactional):
    (partition,) = create_topic(transport, unique, 1, {"max.message.bytes": "2000"})
    app = App(transport, unique, partition, transactional)
    with pytest.raises(RecordTooLargeError, match=unique):
        app.send(bytes(3000))
    with pytest.raises(CommitFailedError):
        app.commit()
    assert app.get_committed_offset() is None

    app.reset()
    app.send(bytes(1800))
    app.commit()
    assert read_values(transport, partition) == [bytes(1800)]
