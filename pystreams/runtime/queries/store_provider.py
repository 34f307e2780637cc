"""Read-only views of a worker's committed state."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from pystreams.errors import StoreNotReadyError, TopologyError
from pystreams.names import get_changelog_topic
from pystreams.runtime.queries.merged_windows import MERGED_STORE_CLASSES
from pystreams.runtime.snapshot import SnapshotSupplier, WorkerSnapshot
from pystreams.state.buffered import BufferedStore
from pystreams.state.clock import Clock
from pystreams.state.kinds import open_typed
from pystreams.state.layout import PAGE_SIZE, Entry
from pystreams.state.read_only import Partitions, QueryStore
from pystreams.state.spec import StoreSpec
from pystreams.state.typed import StoreContext, TypedStore
from pystreams.topology.plan import Plan, SubTopology

_QUERYABLE_KINDS = ("key_value", "versioned", "window", "session")


def get_queryable_stores(plan: Plan) -> dict[str, StoreSpec]:
    return {name: spec for name, spec in plan.graph.stores.items() if spec.kind in _QUERYABLE_KINDS}


def find_sub_topology(plan: Plan, store: str) -> SubTopology:
    return next(sub for sub in plan.sub_topologies if store in sub.stores)


class QueryableStoreProvider:
    """Safe from any thread. Each read resolves its partitions from a new snapshot, and raises
    `StoreNotReadyError` if one is being restored or has moved."""

    def __init__(
        self,
        plan: Plan,
        application_id: str,
        wall_clock: Callable[[], int],
        get_snapshot: SnapshotSupplier,
    ) -> None:
        self._plan = plan
        self._application_id = application_id
        self._wall_clock = wall_clock
        self._get_snapshot = get_snapshot

    def open_store(self, name: str) -> Any:
        """Return the typed store over all of its partitions that are active on this worker."""
        specs = get_queryable_stores(self._plan)
        if name not in specs:
            raise TopologyError(f"there is no store {name!r} to query: there are {list(specs)}")
        view = _ActivePartitionsView(self, name)
        store = self._open_typed(name, view)
        if (merged_class := MERGED_STORE_CLASSES.get(type(store))) is None:
            return store
        open_partition: Callable[[int], Any] = cache(
            partial(self.open_partition, name, allow_stale=True)
        )

        def open_partitions(entry_key: bytes | None) -> Iterator[Any]:
            for partition, each in view.find_stores().items():
                if entry_key is None or each.committed.get(entry_key) is not None:
                    yield open_partition(partition)

        context = self._create_context(name)
        return merged_class(store.spec, store.entry_store, context, open_partitions)

    def open_partition(self, name: str, partition: int, *, allow_stale: bool) -> TypedStore:
        """With `allow_stale`, reads may use a standby, or a task that a rebalance is moving."""
        return self._open_typed(name, _PartitionView(self, name, partition, allow_stale))

    def require_snapshot(self, store: str) -> WorkerSnapshot:
        """Return a snapshot that has an assignment, or raise `StoreNotReadyError`."""
        snapshot = self._get_snapshot()
        if snapshot is None or snapshot.assignment is None or not snapshot.are_global_stores_loaded:
            raise StoreNotReadyError(
                f"store {store!r} is not open: the app is starting, or not running in this process"
            )
        return snapshot

    def _open_typed(self, name: str, view: _ActivePartitionsView | _PartitionView) -> TypedStore:
        store = QueryStore(name, view, view.get_max_page_size)
        return open_typed(self._plan.graph.stores[name], store, self._create_context(name))

    def _create_context(self, name: str) -> StoreContext:
        topic = get_changelog_topic(self._application_id, name)
        return StoreContext(topic, [], Clock([]), self._wall_clock, self._wall_clock)


class _ActivePartitionsView:
    def __init__(self, provider: QueryableStoreProvider, name: str) -> None:
        self._provider = provider
        self._name = name

    def get(self, key: bytes) -> bytes | None:
        return self._resolve_partitions().get(key)

    def read_page(self, low: bytes, high: bytes | None, reverse: bool, limit: int) -> list[Entry]:
        return self._resolve_partitions().read_page(low, high, reverse, limit)

    def get_max_page_size(self) -> int:
        sizes = (store.max_page_size for store in self.find_stores().values())
        return min(sizes, default=PAGE_SIZE)

    def find_stores(self) -> dict[int, BufferedStore]:
        """Return the active stores by partition."""
        snapshot = self._provider.require_snapshot(self._name)
        sub = find_sub_topology(snapshot.context.plan, self._name)
        active = (id.partition for id in snapshot.tasks.active if id.sub_topology == sub.number)
        stores = {}
        for partition in [0] if sub.is_global else sorted(active):
            store = snapshot.tasks.active_stores.get((self._name, partition))
            if store is None:
                raise StoreNotReadyError(f"store {self._name!r} is being restored: retry")
            stores[partition] = store
        return stores

    def _resolve_partitions(self) -> Partitions:
        return Partitions([store.committed for store in self.find_stores().values()])


class _PartitionView:
    """Ownership is checked after each read too, since a revoked store may be cleared."""

    def __init__(
        self, provider: QueryableStoreProvider, name: str, partition: int, allow_stale: bool
    ) -> None:
        self._provider = provider
        self._name, self._partition, self._allow_stale = name, partition, allow_stale

    def get(self, key: bytes) -> bytes | None:
        store = self._require_store()
        value = store.committed.get(key)
        self._require_store(store)
        return value

    def read_page(self, low: bytes, high: bytes | None, reverse: bool, limit: int) -> list[Entry]:
        store = self._require_store()
        page = store.committed.read_page(low, high, reverse, limit)
        self._require_store(store)
        return page

    def get_max_page_size(self) -> int:
        return self._require_store().max_page_size

    def _require_store(self, expected: BufferedStore | None = None) -> BufferedStore:
        name, partition = self._name, self._partition
        snapshot = self._provider.require_snapshot(name)
        store = snapshot.tasks.active_stores.get((name, partition))
        if self._allow_stale:
            store = store or snapshot.tasks.standby_stores.get((name, partition))
        elif snapshot.is_rebalancing and name not in snapshot.context.plan.graph.global_stores:
            store = None
        if store is None or expected not in (None, store):
            raise StoreNotReadyError(
                f"partition {partition} of store {name!r} is being restored or moved: retry"
            )
        return store
