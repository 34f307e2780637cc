import random

import pytest

from pystreams.state.time_index import TimeIndex
from tests.state.lifecycle import Lifecycle, set_step_size


def open_index(store, undo_log):
    index = TimeIndex(store, undo_log)
    return index, index.open_queue()


@pytest.mark.parametrize("seed", range(6))
def test_each_timer_fires_once_and_in_order(backend, seed, monkeypatch):
    monkeypatch.setattr("pystreams.state.timer_queue._FIRST_LOAD_COUNT", 2)
    monkeypatch.setattr("pystreams.state.timer_queue.PAGE_SIZE", 3)
    monkeypatch.setattr("pystreams.state.committed.PAGE_SIZE", 3)
    set_step_size(monkeypatch, 3)
    rng, fired_count = random.Random(seed), 0
    run = Lifecycle(backend, rng, {}, open_index)
    for now in range(600):
        index, queue = run.subject
        for _ in range(rng.randrange(5)):
            timer = (max(now + rng.randrange(-5, 30), 0), rng.choice([b"", b"a", b"b"]))
            if rng.random() < 0.6:
                index.add(*timer, value := rng.randbytes(1))
                run.model[timer] = value
            else:
                index.remove(*timer)
                run.model.pop(timer, None)
            if rng.random() < 0.3:
                limit = rng.randint(1, 9)
                due = sorted(timer for timer in run.model if timer[0] <= now)[:limit]
                assert index.take_due(queue, now, limit) == [(*t, run.model.pop(t)) for t in due]
                fired_count += len(due)
        assert all(time >= queue.next_time for time, _ in run.model)
        run.end_record()
    assert fired_count > 300
