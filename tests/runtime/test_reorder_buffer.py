import random
from unittest.mock import patch

import pytest

from pystreams.errors import StateError
from pystreams.record import Record
from pystreams.runtime.task import spill_store
from pystreams.runtime.task.reorder_buffer import ReorderBuffer
from pystreams.runtime.task.spill_store import SpillStore


def add_page(buffer, first_offset, order_times):
    records = [
        Record(b"k", None, 0, [("h", b"v")], offset=first_offset + i)
        for i in range(len(order_times))
    ]
    buffer.add(records, order_times, 100)


@pytest.mark.parametrize("seed", range(30))
def test_records_are_released_in_a_stable_order(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(spill_store, "MAX_MEMORY_BYTES", rng.choice((0, 5000, 1 << 30)))
    monkeypatch.setattr(spill_store, "_SEGMENT_BYTES", 500)
    store = SpillStore(tmp_path)
    buffer, held, offset = ReorderBuffer(store), [], 0
    for watermark in range(0, 130, 10):
        for _ in range(rng.randint(0, 12) * (watermark < 100)):
            times = [rng.randint(watermark - 5, watermark + 20) for _ in range(rng.randint(1, 9))]
            add_page(buffer, offset, times)
            held += [(time, offset + index) for index, time in enumerate(times)]
            offset += len(times) + 1
        actual = []
        while released := buffer.release(watermark, rng.choice((1, 10, 100))):
            actual += zip(released.order_times, (r.offset for r in released.records), strict=True)
            assert all(
                (r.key, r.value, r.headers) == (b"k", None, [("h", b"v")]) for r in released.records
            )
        assert actual == sorted(entry for entry in held if entry[0] <= watermark)
        held = [entry for entry in held if entry[0] > watermark]
        assert all(buffer.min_offset <= held_offset for _, held_offset in held)
    assert (held, buffer.min_offset, store._memory_bytes) == ([], None, 0)


def test_a_long_skew_is_released_in_small_parts(tmp_path, monkeypatch):
    """Each page has records of two writers, one of which is far ahead."""
    monkeypatch.setattr(spill_store, "MAX_MEMORY_BYTES", 50_000)
    buffer = ReorderBuffer(SpillStore(tmp_path))
    for first in range(0, 5000, 10):
        behind = range(first, first + 10)
        add_page(buffer, 2 * first, [*behind, *(time + 1_000_000 for time in behind)])
    released_count = 0
    while released := buffer.release(2_000_000, 50):
        released_count += len(released.records)
        in_memory = sum(len(page.records) for page in buffer._pages.values())
        assert len(released.records) <= 100 and in_memory <= 500
    assert released_count == 10_000


def test_a_sparse_writer_that_is_behind_does_not_load_every_page(tmp_path, monkeypatch):
    """Each page has one record of that writer, and all of those precede the others."""
    monkeypatch.setattr(spill_store, "MAX_MEMORY_BYTES", 0)
    buffer = ReorderBuffer(SpillStore(tmp_path), writer_count=2)
    for index in range(500):
        add_page(buffer, 10 * index, [index, *range(1000 + 9 * index, 1009 + 9 * index)])
    page_counts, order_times = [], []
    with patch.object(buffer, "_load", wraps=buffer._load) as load:
        while released := buffer.release(10_000, 2048):
            order_times += released.order_times
            page_counts.append(load.call_count)
            load.reset_mock()
    assert order_times == [*range(500), *range(1000, 5500)]
    assert max(page_counts) <= 32


def test_a_disk_error_names_the_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(spill_store, "MAX_MEMORY_BYTES", 0)
    with pytest.raises(StateError, match=r"missing.*state_dir"):
        add_page(ReorderBuffer(SpillStore(tmp_path / "missing")), 0, [1])
