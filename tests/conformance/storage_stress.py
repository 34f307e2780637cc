"""Storage settings that must change no output: many records per commit, and tiny caches."""

from contextlib import contextmanager
from tempfile import TemporaryDirectory

import pytest

from pystreams.runtime.task.stream_task import StreamTask
from pystreams.state.buffered import BufferedStore


@contextmanager
def stress_storage(rng):
    """Yield driver settings. Output is still committed after each record, so that it can be
    compared step by step, but the stores join a commit only at random. Do not restart within."""
    seal, confirm = BufferedStore.seal, BufferedStore.confirm
    take_work = StreamTask.take_uncommitted_work
    seal_probability, evict_probability = rng.choice([0.03, 0.2, 1]), rng.choice([0, 0.05, 0.6])

    def seal_at_random(store):
        if rng.random() < evict_probability:
            store.evict()
        return seal(store) if rng.random() < seal_probability else {}

    def confirm_and_flush(store, *arguments):
        confirm(store, *arguments)
        if rng.random() < 0.5:
            store.flush()

    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory() as state_dir:
        patch.setattr(BufferedStore, "seal", seal_at_random)
        patch.setattr(BufferedStore, "confirm", confirm_and_flush)
        patch.setattr(
            StreamTask,
            "take_uncommitted_work",
            lambda task: take_work(task) if task._needs_commit else None,
        )
        patch.setattr("pystreams.state.btree.MAX_NODE_ITEMS", rng.choice([3, 64]))
        patch.setattr("pystreams.state.join_buffer.MIN_SEGMENT_WIDTH", rng.choice([1, 1000]))
        patch.setattr("pystreams.state.timer_queue._FIRST_LOAD_COUNT", 1)
        patch.setattr("pystreams.state.timer_queue.PAGE_SIZE", 2)
        patch.setattr("pystreams.state.timer_queue._LOAD_GROWTH_FACTOR", 1)
        yield {"state_dir": state_dir, "cache_bytes": rng.choice([0, 1 << 20, 1 << 20])}
