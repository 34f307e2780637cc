from datetime import timedelta

from pystreams import JoinWindows, SessionWindows, SlidingWindows, TumblingWindows
from tests.helpers import wait_until

SECOND, NO_GRACE = timedelta(seconds=1), timedelta(0)
WINDOWS = {
    "tumbling": TumblingWindows(SECOND, grace=NO_GRACE),
    "sliding": SlidingWindows(SECOND, grace=NO_GRACE),
    "session": SessionWindows(SECOND, grace=NO_GRACE),
}
STORES = (*WINDOWS, "join-left")
# The broker's defaults do in days what these do in seconds.
PROMPT_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": "100",
    "min.cleanable.dirty.ratio": "0",
    "delete.retention.ms": "1000",
}
KEYS_PER_ROUND = 50


def count_in_windows(builder, name):
    stream = builder.stream(f"{name}.in")
    for store, windows in WINDOWS.items():
        stream.group_by_key().windowed_by(windows).count(store=store)
    windows = JoinWindows(SECOND, SECOND, grace=NO_GRACE)
    stream.outer_join(
        stream.filter(lambda *_: False), lambda *pair: pair, windows=windows, name="join"
    )


def test_changelogs_of_busy_window_stores_stay_bounded(fixture):
    """No key returns, and each round expires the one before it."""
    changelogs = [f"{fixture.name}-{store}-changelog" for store in STORES]
    fixture.create(partitions=1)
    fixture.client.create(*changelogs, partitions=1, config=PROMPT_COMPACTION)
    app, round_number = fixture.start(count_in_windows), 0

    def is_compacted_after_next_round():
        nonlocal round_number
        round_number += 1
        time = round_number * 60_000
        fixture.send((f"{round_number}-{number}", 1, time) for number in range(KEYS_PER_ROUND))
        fixture.await_processed(app)
        ends = fixture.client.get_end_offsets(*changelogs)
        # Without tombstones, compaction could remove next to nothing.
        return all(len(fixture.client.read(t, decode=bytes)) * 2 < ends[t, 0] for t in changelogs)

    wait_until(is_compacted_after_next_round, "the changelogs to shrink", app)
