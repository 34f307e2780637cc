"""Empty fetch responses, gaps at the end of a log, and log truncation."""

import itertools

import pytest

from pystreams.errors import OffsetError, UnavailableError
from pystreams.transport.kafka import apis, single_fetch
from pystreams.transport.protocol import NO_LEADER_EPOCH, OffsetAndMetadata
from tests.helpers import wait_until
from tests.transport.helpers import (
    append_records,
    create_topic,
    decode_request,
    elect_leader,
    map_partitions,
    poll_values,
    read_values,
    remove_records,
    rewrite_response,
    set_outage_timeout,
)


@pytest.fixture(autouse=True)
def short_gap_verification(monkeypatch):
    monkeypatch.setattr(single_fetch, "GAP_VERIFICATION_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(single_fetch, "GAP_VERIFICATION_SECONDS", 0.3)


def create_log(transport, name, policy, timestamps=(1000, 2000)):
    """Write one batch for each timestamp, with its offset as the value."""
    (partition,) = create_topic(transport, name, 1, {"cleanup.policy": policy})
    transport.run(transport.describe_topic_configs([name]))
    producer = transport.run(transport.create_producer(None))
    for offset, timestamp in enumerate(timestamps):
        accumulator = transport.create_accumulator()
        accumulator.add([(partition, timestamp, b"%d" % offset, b"%d" % offset, [])])
        transport.run(producer.send(accumulator))
    return partition


@pytest.mark.parametrize("policy", ["compact", "delete"])
@pytest.mark.parametrize("timestamps", [(1000, 2000), (1000, 1000), (2000, 1000)])
def test_empty_responses_skip_nothing(proxy, proxied, unique, policy, timestamps):
    partition = create_log(proxied, unique, policy, timestamps)
    rewrite_response(proxy, apis.FETCH, remove_records, times=12)
    assert read_values(proxied, partition, 1) == [b"1"]
    rewrite_response(proxy, apis.FETCH, remove_records, times=12)
    assert poll_values(proxied.open_reader(partition, 1), 1) == [b"1"]


def test_empty_responses_for_one_offset_end_in_an_error(proxy, proxied, unique):
    partition = create_log(proxied, unique, "compact")
    rewrite_response(proxy, apis.FETCH, remove_records, times=None)
    remove = proxy.overrides[apis.FETCH.key]

    def remove_at_offset_1(request, forward):
        (row,) = decode_request(apis.FETCH, request).topics[0].partitions
        return remove(request, forward) if row.offset == 1 else forward()

    proxy.overrides[apis.FETCH.key] = remove_at_offset_1
    set_outage_timeout(proxied, 2)
    reader = proxied.open_reader(partition, 1)
    with pytest.raises(UnavailableError, match="no records at offset 1"):
        wait_until(reader.poll)
    assert not reader.is_caught_up


def test_alternating_empty_responses_skip_nothing(proxy, proxied, unique):
    partition = create_log(proxied, unique, "compact", [1000, 1000])
    # The alternation ends, or every retry of the read could get the empty response.
    alternating = [remove_records] * 6 + [lambda r: r, remove_records] * 4
    changes = itertools.chain(alternating, itertools.repeat(lambda r: r))
    rewrite_response(proxy, apis.FETCH, lambda response: next(changes)(response), times=None)
    assert read_values(proxied, partition, 1) == [b"1"]


def append_gap(proxy, end_offset):
    """Report a log end that no batch reaches, as after compaction of the last batches."""
    offsets = {"high_watermark": end_offset, "last_stable_offset": end_offset}

    def change(response):
        return map_partitions(response, lambda row: row._replace(error=0, **offsets))

    rewrite_response(proxy, apis.FETCH, change, times=None)


@pytest.mark.parametrize("timestamps", [(), (1000, 2000)])
def test_a_verified_gap_at_the_end_of_a_compacted_log_is_passed(proxy, proxied, unique, timestamps):
    partition = create_log(proxied, unique, "compact", timestamps)
    append_gap(proxy, 9)
    assert proxied.run(proxied.fetch_records(partition, len(timestamps))).next_offset == 9
    reader = proxied.open_reader(partition, 0)
    wait_until(lambda: (fetched := reader.poll()) and fetched.next_offset == 9)
    wait_until(lambda: reader.is_caught_up)
    assert reader.get_leader_epoch(9) == NO_LEADER_EPOCH


def test_a_log_without_compaction_has_no_gap(proxy, proxied, unique):
    partition = create_log(proxied, unique, "delete")
    append_gap(proxy, 9)
    set_outage_timeout(proxied, 1)
    with pytest.raises(UnavailableError, match="no records at offset 2"):
        proxied.run(proxied.fetch_records(partition, 2))


def test_a_reader_stops_where_the_log_was_truncated(proxy, proxied, transport, partition):
    append_records(transport, partition, [b"a", b"b"])
    reader = proxied.open_reader(partition, 0)
    poll_values(reader, 2)
    elect_leader(proxy, partition, last_epoch=0, end_offset=1)
    proxy.cut()
    with pytest.raises(OffsetError, match="truncated below offset 2"):
        wait_until(reader.poll)
    with pytest.raises(OffsetError, match="truncated below offset 2"):
        wait_until(proxied.open_reader(partition, 2, reader.get_leader_epoch(2)).poll)


@pytest.mark.parametrize(
    ("policy", "position_epoch", "last_epoch", "end_offset", "expected"),
    [
        ("delete", 2, 2, 10, None),
        ("delete", 2, 2, 9, 9),
        ("delete", NO_LEADER_EPOCH, 2, 9, None),
        ("delete", 5, 2, 9, None),  # no election since the position was read
        ("delete", 2, 1, 50, 0),  # the new leader has other records at those offsets
        ("compact", 2, 1, 50, None),  # compaction can remove a whole epoch
        ("compact", 2, 1, 9, 9),
    ],
)
def test_a_position_is_compared_with_the_end_of_its_epoch(
    proxy, proxied, transport, unique, policy, position_epoch, last_epoch, end_offset, expected
):
    (partition,) = create_topic(transport, unique, 1, {"cleanup.policy": policy})
    elect_leader(proxy, partition, last_epoch=last_epoch, end_offset=end_offset)
    proxied.run(proxied.describe_topic_configs([unique]))
    positions = {partition: OffsetAndMetadata(10, "", position_epoch)}
    assert proxied.run(proxied.find_truncations(positions)).get(partition) == expected
