"""Loads the state that a run of records will look up, with one read for many keys."""

from collections import defaultdict

from pystreams.operators.base import KeyRead
from pystreams.runtime.task.record_batch import RecordBatch
from pystreams.state.cache import EntryCache
from pystreams.topology.batching import find_key_sources
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan

_MIN_RUN_LENGTH = 8


class StatePrefetcher:
    """It only fills caches, so a wrong guess changes no result."""

    def __init__(self) -> None:
        self._reads: defaultdict[str, list[KeyRead]] = defaultdict(list)

    def add_read(self, plan: Plan, node: Node, read: KeyRead) -> None:
        for source in find_key_sources(plan, node):
            self._reads[source].append(read)

    def prefetch(self, source: str, batch: RecordBatch, start: int, stop: int) -> None:
        if stop - start < _MIN_RUN_LENGTH:
            return
        for get_entries, key_start in self._reads[source]:
            for entries in get_entries():
                if isinstance(entries, EntryCache) and entries.has_missed:
                    keys = filter(None, [record.key for record in batch.records[start:stop]])
                    entries.prefetch([key[key_start:] for key in keys] if key_start else keys)
