"""one update to a 1 kB right row of a foreign-key join, over a 100 Mbit/s link"""

import base64
import json
import random
import time
from itertools import pairwise

from benchmarks.harness.broker import Broker
from benchmarks.harness.datasets import PARTITION_COUNT
from benchmarks.harness.process import read_peak_memory_mib
from benchmarks.scale.fanout_topology import build_foreign_key_join
from tests.helpers import wait_until
from tests.servers.proxy import KafkaProxy

DEFAULT_SIZE, SIZE_HELP = 1_000_000, "left rows"
LINK_BYTES_PER_SECOND = 100_000_000 // 8
TIMEOUT_SECONDS = 900
_END_TXN_API_KEY = 26


def run_measurement(fixture, size):
    broker = Broker(fixture.client.servers)
    fixture.create(fixture.other, partitions=PARTITION_COUNT)
    fixture.client.send(fixture.other, [("parent", {"version": 1})])
    fixture.send((f"key{index}", "parent") for index in range(size))
    row = {"version": 2, "text": base64.b64encode(random.Random(1).randbytes(732)).decode()}
    with KafkaProxy(fixture.client.servers) as proxy:
        app = fixture.spawn(build_foreign_key_join, before=(), bootstrap_servers=proxy.address)
        _wait_for_output(broker, fixture.sink, app, size)
        fixture.await_processed(app)
        peak_mib = read_peak_memory_mib(app.pid)
        yield f"{size:,} left rows subscribed, unthrottled: peak {peak_mib:.0f} MiB"

        start_offsets = broker.get_end_offsets(fixture.sink)
        initial_commit_count = proxy.requests[_END_TXN_API_KEY]
        proxy.bytes_per_second = LINK_BYTES_PER_SECOND
        start_time = time.monotonic()
        fixture.client.send(fixture.other, [("parent", row)])
        commit_times = _wait_for_output(broker, fixture.sink, app, sum(start_offsets) + size)
        fixture.await_processed(app)
        commit_count = proxy.requests[_END_TXN_API_KEY] - initial_commit_count
        peak_mib = read_peak_memory_mib(app.pid)
        app.stop()
    output = broker.read_topic(fixture.sink, start_offsets)
    keys = [key for partition_keys, _ in output for key in partition_keys]
    assert len(keys) == len(set(keys)) == size, f"{len(keys)} results for {size} left rows"
    assert {value for _, values in output for value in values} == {b"2"}
    max_gap_seconds = max(later - earlier for earlier, later in pairwise(commit_times))
    yield (
        f"an update of {len(json.dumps(row)):,} bytes: first result after "
        f"{commit_times[1] - start_time:.1f} s, last after {commit_times[-1] - start_time:.1f} s, "
        f"{commit_count:,} commits, at most {max_gap_seconds:.1f} s without output, "
        f"peak {peak_mib:.0f} MiB"
    )


def _wait_for_output(broker, topic, app, offset_sum):
    """Return the start time, and each time at which the committed output of `topic` grew."""
    first_seen_times = {}

    def is_complete():
        current_sum = sum(broker.get_last_stable_offsets(topic))
        first_seen_times.setdefault(current_sum, time.monotonic())
        return current_sum >= offset_sum

    wait_until(is_complete, f"{offset_sum} offsets in {topic}", app, timeout=TIMEOUT_SECONDS)
    return list(first_seen_times.values())
