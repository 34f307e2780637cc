import gc
import platform
import weakref

import pytest

from pystreams.runtime.intervals import RuntimeIntervals
from pystreams.runtime.worker import memory_reclaimer
from pystreams.runtime.worker.memory_reclaimer import MemoryReclaimer

INTERVALS = RuntimeIntervals(memory_check=0, collection_delay=0)


class CyclicTask:
    def __init__(self):
        self.task = self


def test_only_closing_a_task_causes_a_full_collection():
    reclaimer, tasks, unreachable = MemoryReclaimer(INTERVALS), [CyclicTask()], CyclicTask()
    gc.collect()  # both are now in the oldest generation
    unreachable, closed = weakref.ref(unreachable), weakref.ref(tasks[0])
    reclaimer.run_if_due(tasks)
    tasks.append(CyclicTask())
    reclaimer.run_if_due(tasks)
    assert unreachable() is not None
    del tasks[0]
    reclaimer.run_if_due(tasks)
    assert closed() is None


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has malloc_trim")
def test_free_pages_between_live_chunks_are_returned(monkeypatch):
    monkeypatch.setattr(memory_reclaimer, "_MIN_BASELINE_BYTES", 0)
    chunks = [b"x" * size for size in [32 << 10] * 2048]
    chunks = chunks[::8]
    resident_bytes = memory_reclaimer._read_resident_bytes()
    MemoryReclaimer(INTERVALS).run_if_due([])
    assert resident_bytes - memory_reclaimer._read_resident_bytes() > 32 << 20
