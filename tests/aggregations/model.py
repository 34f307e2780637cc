"""Every aggregation, random input, and the expected results in plain Python."""

import statistics
from typing import NamedTuple

import pytest

from pystreams import HoppingWindows, SessionWindows, SlidingWindows
from pystreams import aggregations as ag


class Event(NamedTuple):
    key: str
    value: dict
    timestamp: int


def is_large(value):
    return (value["price"] or 0) > 10


MERGEABLE = {
    "count": ag.count(),
    "large_count": ag.count(where=is_large),
    "sum": ag.sum("price"),
    "large_sum": ag.sum(lambda value: value["price"], where=is_large),
    "mean": ag.mean("weight"),
    "stddev": ag.stddev("weight"),
    "min": ag.min("price"),
    "max": ag.max("user"),
    "first": ag.first("user"),
    "last": ag.last("price"),
    "min_by": ag.min_by("price"),
    "max_by": ag.max_by(lambda value: (value["weight"] > 0, value["id"] % 3)),
    "top": ag.top_n(3, by="price"),
    "users": ag.collect("user", limit=3),
    "values": ag.collect(limit=2, where=is_large),
    "approx": ag.approx_count_distinct("user"),
    "median": ag.quantile("weight", 0.5),
}
ALL = {
    **MERGEABLE,
    "distinct": ag.count_distinct("user"),
    "large_distinct": ag.count_distinct("price", where=is_large),
}


def generate_value(rng, index):
    value = {
        "id": index,
        "price": rng.choice([None, *range(-3, 20)]),
        "weight": rng.choice([0, round(rng.uniform(-5, 50), 2), rng.randint(1, 9)]),
    }
    if rng.random() < 0.8:
        value["user"] = f"u{rng.randrange(6)}"
    return value


def generate_events(rng, count, *, disorder, key_count=3):
    events, time = [], rng.choice([0, 1000])
    for index in range(count):
        time += rng.choice([0, 1, 1, 2, 3, 5, 25 if rng.random() < 0.2 else 1])
        lag = rng.randint(0, disorder) if rng.random() < 0.4 else 0
        key = f"k{rng.randrange(key_count)}"
        events.append(Event(key, generate_value(rng, index), max(time - lag, 0)))
    return events


def compute_result(events, names=ALL):
    """`events` are in order of arrival."""
    values = [event.value for event in sorted(events, key=lambda event: event.timestamp)]
    priced = [value for value in values if value["price"] is not None]
    large = [value for value in values if is_large(value)]
    prices = [value["price"] for value in priced]
    users = [value["user"] for value in values if "user" in value]
    weights = sorted(value["weight"] for value in values)
    result = {
        "count": len(values),
        "large_count": len(large),
        "sum": sum(prices) if prices else None,
        "large_sum": sum(value["price"] for value in large) if large else None,
        "mean": pytest.approx(statistics.fmean(weights)),
        "stddev": pytest.approx(statistics.stdev(weights)) if len(weights) > 1 else None,
        "min": min(prices, default=None),
        "max": max(users, default=None),
        "first": users[0] if users else None,
        "last": prices[-1] if prices else None,
        "min_by": min(priced, key=lambda value: value["price"], default=None),
        "max_by": max(values, key=lambda value: (value["weight"] > 0, value["id"] % 3)),
        "top": sorted(priced, key=lambda value: -value["price"])[:3],
        "users": users[-3:],
        "values": large[-2:],
        "approx": len(set(users)),
        "median": pytest.approx(weights[(len(weights) - 1) // 2], rel=0.0100001),
        "distinct": len(set(users)),
        "large_distinct": len({value["price"] for value in large}),
    }
    return {name: result[name] for name in names}


def assign_windows(events, windows):
    """Return the events of each (key, start, end), and the late events, for one partition."""
    assigned, late, clock, accepted = {}, [], -1, []
    for event in events:
        clock = max(clock, event.timestamp)
        match windows:
            case HoppingWindows():
                is_accepted = _assign_hopping(assigned, event, windows, clock)
            case SessionWindows():
                is_accepted = _assign_session(assigned, event, windows, clock)
            case SlidingWindows():
                is_accepted = _assign_sliding(assigned, event, windows, clock, accepted)
        (accepted if is_accepted else late).append(event)
    return assigned, late


def _assign_hopping(assigned, event, windows, clock):
    starts = [
        start
        for start in range(event.timestamp - windows.size + 1, event.timestamp + 1)
        if start % windows.advance == windows.offset
        and start > -windows.advance
        and start + windows.size + windows.grace > clock
    ]
    for start in starts:
        assigned.setdefault((event.key, start, start + windows.size), []).append(event)
    return bool(starts)


def _assign_session(assigned, event, windows, clock):
    oldest_open, time = clock - windows.gap - windows.grace, event.timestamp
    merged = [
        (key, start, end)
        for key, start, end in assigned
        if key == event.key and end >= oldest_open
        if start - windows.gap <= time <= end + windows.gap
    ]
    if not merged and time < oldest_open:
        return False
    events = [each for session in merged for each in assigned.pop(session)] + [event]
    times = [each.timestamp for each in events]
    assigned[event.key, min(times), max(times)] = events
    return True


def _assign_sliding(assigned, event, windows, clock, accepted):
    size, events = windows.size, [each for each in accepted if each.key == event.key] + [event]
    starts = {max(each.timestamp - size, 0) for each in events}
    starts |= {each.timestamp + 1 for each in events}
    open_starts = [start for start in starts if start + size + windows.grace >= clock]
    if not any(start <= event.timestamp <= start + size for start in open_starts):
        return False
    for start in open_starts:
        if inside := [each for each in events if start <= each.timestamp <= start + size]:
            assigned[event.key, start, start + size] = inside
    return True
