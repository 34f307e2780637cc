"""Which partitions of a store may hold a key."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pystreams.operators.foreign_key import get_address_partition
from pystreams.operators.processor import RunProcessor
from pystreams.partitioning import STRATEGIES, resolve_partitioner
from pystreams.runtime.queries.store_provider import find_sub_topology
from pystreams.runtime.worker_context import WorkerContext
from pystreams.serdes.binding import bind_codec, is_same_serde

# From a key and its stored bytes to a partition.
_KeyPartitioner = Callable[[Any, bytes], int]


class KeyLocator:
    """A key's partition is certain only behind the app's own repartition topics. Other producers
    may not use the declared partitioner, and a processor can store any key."""

    def __init__(self, worker: WorkerContext, store: str) -> None:
        self.worker = worker
        plan = worker.plan
        sub = find_sub_topology(plan, store)
        self.partitions = range(1 if sub.is_global else worker.layout.get_task_count(sub))
        users = [node for node in sub.nodes if store in node.stores]
        sources = {source for node in users for source in plan.reached_by[node.name]}
        self._keys = plan.graph.stores[store].keys
        internal_sources = {source for source in sources if self._is_partitioned_internally(source)}
        self._is_certain = internal_sources == sources and not any(
            isinstance(node.operator, RunProcessor) for node in users
        )
        self._partitioners = [
            self._get_repartition_partitioner(source) for source in internal_sources
        ]
        for source in sources - plan.writers.keys():
            self._partitioners += self._list_candidate_partitioners(source)

    def locate(self, key: Any, raw: bytes) -> tuple[list[int], list[int]]:
        """Return the partitions expected to hold the key, and the others that might."""
        likely = set()
        for partitioner in self._partitioners if len(self.partitions) > 1 else ():
            with suppress(Exception):  # a custom partitioner need not know this key
                likely.add(partitioner(key, raw))
                continue
            return [], list(self.partitions)
        is_certain = self._is_certain and likely
        return sorted(likely), [] if is_certain else [p for p in self.partitions if p not in likely]

    def _is_partitioned_internally(self, source: str) -> bool:
        plan = self.worker.plan
        sinks = [plan.sinks[writer] for writer in plan.writers.get(source, ())]
        return (
            len(sinks) == 1
            and sinks[0].partitioner is not get_address_partition
            and is_same_serde(sinks[0].key_serde, self._keys)
        )

    def _get_repartition_partitioner(self, source: str) -> _KeyPartitioner:
        worker = self.worker
        sink = worker.plan.sinks[worker.plan.writers[source][0]]
        destination = worker.destinations.get(worker.layout.repartitions[source])
        keys = bind_codec(sink.key_serde, destination.topic, is_key=True, target="repartition")
        choose, count = sink.get_partitioner(destination), len(destination.partitions)
        return lambda key, raw: choose(keys.encode(key), count)

    def _list_candidate_partitioners(self, source: str) -> list[_KeyPartitioner]:
        """Hash the stored bytes, since encoding for a user's topic could register a schema."""
        declared = self.worker.plan.sources[source].partitioner
        count = len(self.partitions)
        return [
            lambda key, raw, choose=choose: choose(raw, count)  # type: ignore[misc]
            for choose in ([resolve_partitioner(declared)] if declared else STRATEGIES.values())
        ]
