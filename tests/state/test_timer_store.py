"""The store of a processor's timers."""

import random

import pytest

from pystreams.state import key_timer_cache
from pystreams.state.backend import MemoryBackend
from pystreams.state.timer_store import DueTimer, TimerStore
from pystreams.state.undo import roll_back
from tests.state.lifecycle import open_store


@pytest.mark.parametrize("clock", ["stream", "wall"])
@pytest.mark.parametrize("written_count", range(3))
def test_a_replayed_record_sets_its_timer_after_any_prefix_of_its_commit(clock, written_count):
    store, backend = open_store(MemoryBackend(), []), MemoryBackend()
    TimerStore(store, []).put(b"key", "name", clock, 5)
    backend.write(dict(list(store.seal().items())[:written_count]), None)
    timers = TimerStore(open_store(backend, []), [])
    timers.put(b"key", "name", clock, 5)
    assert timers.take_due(clock, 5) == DueTimer(b"key", "name", 5)
    assert timers.take_due(clock, 5) is None


@pytest.mark.parametrize("max_items", [2, 1000])
@pytest.mark.parametrize("seed", range(5))
def test_a_key_takes_its_own_timers_in_time_order(monkeypatch, seed, max_items):
    monkeypatch.setattr(key_timer_cache, "_MAX_ITEMS", max_items)
    rng, undo_log, committed = random.Random(seed), [], {}
    timers = TimerStore(open_store(MemoryBackend(), undo_log), undo_log)
    for _ in range(200):
        undo_log.clear()
        expected = dict(committed)
        for _ in range(3):
            key, name, time = (
                rng.choice((b"a", b"a\x00", b"b")),
                rng.choice("xyz"),
                rng.randrange(9),
            )
            if (action := rng.choice(("stream", "stream", "wall", "delete", "take"))) == "take":
                due = [(t, n) for (k, n), t in expected.items() if k == key and t <= time]
                first = DueTimer(key, *reversed(min(due))) if due else None
                assert timers.take_due_for_key(key, time) == first
                name = first and first.name
            elif action == "delete":
                timers.delete(key, name)
            else:
                timers.put(key, name, action, time)
            expected.pop((key, name), None)
            if action == "stream":
                expected[key, name] = time
        if rng.random() < 0.3:
            roll_back(undo_log, 0)
        else:
            committed = expected
