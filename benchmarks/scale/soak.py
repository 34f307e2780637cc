"""one instance's memory under steady load, while a second one joins and leaves"""

import random
import time
from collections import Counter
from datetime import timedelta
from itertools import count

from benchmarks.harness.process import read_memory_mib, read_peak_memory_mib
from pystreams import JoinWindows, SessionWindows
from tests.helpers import wait_until

DEFAULT_SIZE, SIZE_HELP = 3600, "seconds"
RECORDS_PER_SECOND = 1000
_GROUP_COUNT = 1000
_SEND_INTERVAL_SECONDS, _REBALANCE_INTERVAL_SECONDS = 0.5, 60
_REPORT_COUNT = 12
_TIMEOUT_SECONDS = 900


def build_topology(builder, name):
    """Its table gains a key with each record; sessions and join windows expire."""
    events = builder.stream(f"{name}.in")
    events.to_table(store="latest")
    sessions = SessionWindows(timedelta(seconds=10), grace=timedelta(seconds=5))
    by_user = events.group_by(lambda _, event: event["user"], name="by-user")
    by_user.windowed_by(sessions, emit="final").count(store="sessions")
    window = timedelta(seconds=10)
    joined = events.join(
        events, lambda event, _: event, windows=JoinWindows(window, window, grace=window)
    )
    by_group = joined.group_by(lambda _, event: event["group"], name="by-group")
    by_group.count(store="counts").to_stream().to(f"{name}.out")


def generate_events(rng):
    for number in count():
        user = number // 10 + rng.randrange(20_000)  # old users stop appearing
        event = {"user": f"u{user}", "group": f"g{number % _GROUP_COUNT}", "text": "x" * 60}
        yield f"{rng.getrandbits(64):016x}", event


def run_measurement(fixture, size):
    fixture.create(partitions=4)
    app, second_app = fixture.spawn(build_topology, "a", before=()), None
    events, batch_size = (
        generate_events(random.Random(1)),
        _SEND_INTERVAL_SECONDS * RECORDS_PER_SECOND,
    )
    start_time, sent_count, rebalance_count, samples = time.monotonic(), 0, 0, []
    report_time = size / _REPORT_COUNT
    while (elapsed := time.monotonic() - start_time) < size:
        fixture.send(next(events) for _ in range(int(batch_size)))
        sent_count += int(batch_size)
        app.require_alive()
        samples.append(read_memory_mib(app.pid))
        if elapsed > (rebalance_count + 1) * _REBALANCE_INTERVAL_SECONDS:
            rebalance_count += 1
            if second_app is None:
                second_app = fixture.spawn(build_topology, "b", before=())
            else:
                second_app.require_alive()
                second_app.stop() if rebalance_count % 4 else second_app.kill()
                second_app = None
        if elapsed > report_time:
            yield f"minute {elapsed / 60:.0f}: {min(samples):.0f} to {max(samples):.0f} MiB"
            report_time, samples = report_time + size / _REPORT_COUNT, []
        time.sleep(max(start_time + sent_count / RECORDS_PER_SECOND - time.monotonic(), 0))
    wait_until(
        lambda: fixture.sum_committed_offsets() == sent_count,
        "the input's end",
        app,
        timeout=_TIMEOUT_SECONDS,
    )
    fixture.await_processed(app)
    yield (
        f"{sent_count:,} records, {rebalance_count} joins and departures: "
        f"{read_memory_mib(app.pid):.0f} MiB at the end, "
        f"peak {read_peak_memory_mib(app.pid):.0f} MiB"
    )
    _assert_each_record_counted_once(fixture, sent_count)
    yield "each record was counted once"


def _assert_each_record_counted_once(fixture, sent_count):
    counts = Counter()
    for message in fixture.client.iter_messages(fixture.sink, int, _TIMEOUT_SECONDS):
        counts[message.key] += 1
        assert message.value == counts[message.key]
    assert counts.total() == sent_count
