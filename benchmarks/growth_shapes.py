"""Inputs whose state, or whose deleted state, grows with their length while their output is linear.

Each function takes a builder and a record count, and returns the result stream and the records.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from pystreams import (
    HoppingWindows,
    JoinWindows,
    KStream,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TumblingWindows,
    aggregations,
    stores,
)

InputRecord = tuple[str, str, Any, int]  # topic, key, value, milliseconds after the start
Shape = Callable[[StreamsBuilder, int], tuple[KStream, list[InputRecord]]]

MS, SECOND, YEAR = timedelta(milliseconds=1), timedelta(seconds=1), timedelta(days=365)
NO_GRACE = timedelta(0)


def _count_windows(builder, windows, **options):
    return builder.stream("in").group_by_key().windowed_by(windows, **options).count().to_stream()


def _create_hot_key_records(count, interval_ms):
    return [("in", "hot", 1, index * interval_ms) for index in range(count)]


def _create_transient_key_records(count):
    """Each key has four records within 80 ms, and never returns."""
    return [("in", f"k{index // 16}-{index % 4}", 1, index * 5) for index in range(count)]


def _join_values(left, right):
    return [left, right]


def _join_by_foreign_key(builder):
    left, right = builder.table("left"), builder.table("right")
    return left.join(right, _join_values, foreign_key=lambda parent: parent).to_stream()


def build_sessions_transient_keys(builder, count):
    windows = SessionWindows(2 * SECOND, grace=NO_GRACE)
    return _count_windows(builder, windows, emit="final"), _create_transient_key_records(count)


def build_sessions_extended_backwards(builder, count):
    windows = SessionWindows(SECOND, grace=YEAR)
    return _count_windows(builder, windows), _create_hot_key_records(count, -250)


def build_sessions_hot_key_all_open(builder, count):
    windows = SessionWindows(SECOND, grace=YEAR)
    return _count_windows(builder, windows), _create_hot_key_records(count, 2000)


def build_sessions_hot_key_descending(builder, count):
    windows = SessionWindows(SECOND, grace=YEAR)
    return _count_windows(builder, windows), _create_hot_key_records(count, -2000)


def build_sessions_bridged(builder, count):
    """The first half opens separate sessions, and the second half merges them one by one."""
    records = _create_hot_key_records(count // 2, 2000)
    records += [("in", "hot", 1, elapsed_ms + 1000) for *_, elapsed_ms in records]
    return _count_windows(builder, SessionWindows(SECOND, grace=YEAR)), records


def build_sliding_hot_key(builder, count):
    windows = SlidingWindows(20 * MS, grace=NO_GRACE)
    return _count_windows(builder, windows, emit="final"), _create_hot_key_records(count, 2)


def build_sliding_hot_key_all_open(builder, count):
    windows = SlidingWindows(20 * MS, grace=YEAR)
    return _count_windows(builder, windows), _create_hot_key_records(count, 15)


def build_sliding_transient_keys(builder, count):
    windows = SlidingWindows(SECOND, grace=NO_GRACE)
    return _count_windows(builder, windows, emit="final"), _create_transient_key_records(count)


def build_hopping_transient_keys(builder, count):
    windows = HoppingWindows(SECOND, SECOND / 4, grace=NO_GRACE)
    return _count_windows(builder, windows, emit="final"), _create_transient_key_records(count)


def build_tumbling_all_open(builder, count):
    windows = TumblingWindows(SECOND, grace=YEAR)
    return _count_windows(builder, windows), _create_hot_key_records(count, 1000)


def build_suppress_transient_keys(builder, count):
    counts = builder.stream("in").group_by_key().count()
    return counts.suppress(SECOND).to_stream(), _create_transient_key_records(count)


def build_join_hot_key_no_matches(builder, count):
    """All right records are stored, and precede every left record's window except the last's."""
    windows = JoinWindows(NO_GRACE, YEAR, grace=NO_GRACE)
    records = [("right", "hot", 1, index) for index in range(count // 2)]
    records += [("left", "hot", 1, index) for index in range(count // 2, count)]
    records += [("left", "other", 1, count), ("right", "other", 1, count)]
    return builder.stream("left").join(
        builder.stream("right"), _join_values, windows=windows
    ), records


def build_join_hot_key_all_open(builder, count):
    windows = JoinWindows(MS, MS, grace=YEAR)
    records = [("right" if i % 2 else "left", "hot", 1, i // 2 * 10) for i in range(count)]
    return builder.stream("left").join(
        builder.stream("right"), _join_values, windows=windows
    ), records


def build_outer_join_hot_key_unmatched(builder, count):
    """The grace period spans half of the input, so the unmatched records accumulate."""
    windows = JoinWindows(MS, MS, grace=count * 5 * MS)
    records = [("right" if i % 2 else "left", "hot", 1, i * 10) for i in range(count)]
    left, right = builder.stream("left"), builder.stream("right")
    return left.outer_join(right, _join_values, windows=windows), records


def build_versions_deleted(builder, count):
    table = builder.table("in", store=stores.versioned("rows", history=SECOND))
    return table.to_stream(), [("in", "hot", i if i % 2 else None, i * 5000) for i in range(count)]


def build_versions_hot_key_lookups(builder, count):
    """Every version is retained, and each lookup is halfway back in the history."""
    table = builder.table("right", store=stores.versioned("rows", history=YEAR))
    records = [
        ("left", "hot", 1, i // 2) if i % 2 else ("right", "hot", i, i) for i in range(count)
    ]
    return builder.stream("left").join(table, _join_values), records


def build_versions_hot_key_descending(builder, count):
    table = builder.table("in", store=stores.versioned("rows", history=YEAR))
    return table.to_stream(), _create_hot_key_records(count, -10)


def build_table_join_grace_hot_key(builder, count):
    table = builder.table("right", store=stores.versioned("rows", history=YEAR))
    records = [("left" if i % 10 else "right", "hot", i, i) for i in range(count)]
    return builder.stream("left").join(table, _join_values, grace=count // 2 * MS), records


def build_subscriptions_deleted(builder, count):
    """The right row is updated after each subscription to it has been deleted."""
    records = []
    for index in range(count // 3):
        key = f"k{index}"
        records += [("right", "hot", index, index), ("left", key, "hot", index)]
        records += [("left", key, None, index)]
    return _join_by_foreign_key(builder), [*records, ("left", "last", "hot", count)]


def build_subscriptions_hot_key(builder, count):
    """Every left row subscribes to one right row, which is then updated once."""
    subscriptions = [("left", f"k{index}", "hot", index) for index in range(1, count)]
    records = [("right", "hot", 0, 0), *subscriptions, ("right", "hot", 1, count)]
    return _join_by_foreign_key(builder), records


def build_subscriptions_moved(builder, count):
    records = [("right", "a", 0, 0), ("right", "b", 0, 0)]
    for parent, start in [("a", 0), ("b", count // 2)]:
        records += [("left", f"k{index}", parent, start + index) for index in range(count // 2)]
    return _join_by_foreign_key(builder), records


def build_ttl_transient_keys(builder, count):
    store = stores.key_value("counts", ttl=SECOND)
    counts = builder.stream("in").group_by_key().count(store=store)
    return counts.to_stream(), _create_transient_key_records(count)


def _agg_windows(builder, windows, emit, **named):
    windowed = builder.stream("in").group_by_key().windowed_by(windows, emit=emit)
    return windowed.agg(**named).to_stream()


def _create_distinct_records(count, interval_ms):
    """One key, whose values are distinct and in no order."""
    return [("in", "hot", index * 7919 % 1_000_003, index * interval_ms) for index in range(count)]


def build_agg_distinct_hot_key(builder, count):
    counts = builder.stream("in").group_by_key().agg(distinct=aggregations.count_distinct(int))
    return counts.to_stream(), _create_distinct_records(count, 1)


def build_agg_distinct_sessions_transient_keys(builder, count):
    windows, distinct = SessionWindows(SECOND, grace=NO_GRACE), aggregations.count_distinct(int)
    result = _agg_windows(builder, windows, "final", distinct=distinct)
    return result, _create_transient_key_records(count)


def build_agg_distinct_sessions_bridged(builder, count):
    """As `build_sessions_bridged`, so one ever larger set takes over each of the others."""
    records = _create_distinct_records(count // 2, 2000)
    records += [("in", "hot", value, elapsed_ms + 1000) for *_, value, elapsed_ms in records]
    windows, distinct = SessionWindows(SECOND, grace=YEAR), aggregations.count_distinct(int)
    return _agg_windows(builder, windows, "update", distinct=distinct), records


def build_agg_panes_transient_keys(builder, count):
    windows = HoppingWindows(SECOND, SECOND / 4, grace=NO_GRACE)
    result = _agg_windows(builder, windows, "final", highest=aggregations.max(int))
    return result, _create_transient_key_records(count)


def build_agg_sliding_hot_key(builder, count):
    """Each window holds a quarter of the input."""
    windows = SlidingWindows(count // 4 * MS, grace=NO_GRACE)
    named = {"highest": aggregations.max(int), "distinct": aggregations.count_distinct(int)}
    return _agg_windows(builder, windows, "final", **named), _create_distinct_records(count, 1)


def build_agg_regrouped_maximum_retracted(builder, count):
    """All rows are in one group, and are then deleted from the highest down."""
    records = [("in", f"k{index}", index, index) for index in range(count // 2)]
    records += [("in", key, None, count - value) for _, key, value, _ in reversed(records)]
    grouped = builder.table("in").group_by(lambda key, value: ("all", value))
    return grouped.agg(highest=aggregations.max(int)).to_stream(), records


SHAPES: dict[str, Shape] = {
    name.removeprefix("build_").replace("_", "-"): function
    for name, function in globals().items()
    if name.startswith("build_")
}
