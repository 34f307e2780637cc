"""Which stores and repartition topics must change partition together, and where each key goes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pystreams.names import get_changelog_topic
from pystreams.partitioning import Partitioner, resolve_partitioner
from pystreams.record import Windowed
from pystreams.runtime.restoration import store_layouts
from pystreams.runtime.topics.key_placement import can_place_canonically
from pystreams.runtime.worker_context import WorkerContext
from pystreams.serdes import Serde, SessionWindowed, TimeWindowed
from pystreams.serdes.base import SerdeTarget, get_codec
from pystreams.state.spec import StoreSpec
from pystreams.topology.components import find_components
from pystreams.topology.copartitioning import find_copartition_groups
from pystreams.topology.merge_groups import find_foreign_key_joins
from pystreams.topology.plan import Plan

# From an encoded key to its partition.
type Locate = Callable[[bytes], int]


@dataclass(frozen=True)
class KeyGroup:
    sources: list[str]  # those whose records are placed by key
    answer_sources: list[str]  # of the foreign-key joins whose left rows are here
    stores: list[str]
    keeps_placement: bool = False  # of repartition topics: by canonical key, or by spelling
    partitioner: Partitioner | None = None  # of the producers of source topics
    partition_count: int | None = None  # in place of the layout's


def find_key_groups(plan: Plan, stores: Iterable[str]) -> Iterator[KeyGroup]:
    """`stores` are those whose entries belong to record keys."""
    sources_by_store: dict[str, set[str]] = {store: set() for store in stores}
    for node in plan.order:
        for store in sources_by_store.keys() & node.stores:
            sources_by_store[store] |= plan.reached_by[node.name]
    links = [*find_copartition_groups(plan, by_key=True), *map(sorted, sources_by_store.values())]
    answers = {topics.answers for topics in find_foreign_key_joins(plan)}
    for members in find_components(list(plan.sources), links):
        yield KeyGroup(
            [name for name in members if name not in answers],
            [name for name in members if name in answers],
            [store for store, own in sources_by_store.items() if own.intersection(members)],
        )


def find_movable_groups(worker: WorkerContext) -> Iterator[KeyGroup]:
    """Yield the groups whose topics would all be placed by canonical key in a new application."""
    plan, layout = worker.plan, worker.layout
    stores = (
        store for store in plan.logged_stores if store_layouts.get_layout(plan.graph.stores[store])
    )
    matched = {t for t in layout.repartitions.values() if worker.destinations.get(t).matches}
    for group in find_key_groups(plan, stores):
        if all(can_place_canonically(layout, source, matched) for source in group.sources):
            members = (*group.sources, *group.answer_sources)
            if len({layout.partitions[layout.repartitions[name]] for name in members}) == 1:
                yield group


def bind_record_locator(
    worker: WorkerContext, group: KeyGroup, source: str, *, by_spelling: bool = False
) -> Locate:
    """Return the placement of the keys of a source's records."""
    topic = worker.layout.topics[source][0]
    count = group.partition_count or worker.layout.partitions[topic]
    if source not in worker.plan.writers:
        codec = get_codec(worker.plan.sources[source].key_serde, topic, is_key=True)
        place, get_partition_key = (
            resolve_partitioner(group.partitioner),
            codec.get_partition_key or bytes,
        )
        return lambda key: place(get_partition_key(key), count)
    destination = worker.destinations.get(topic)
    if not group.keeps_placement:
        destination = destination._replace(is_placed_canonically=not by_spelling)
    choose = worker.plan.sinks[worker.plan.writers[source][0]].get_partitioner(destination)
    return lambda key: choose(key, count)


def bind_store_locator(
    worker: WorkerContext, group: KeyGroup, key_serde: Serde, topic: str, *, by_spelling: bool
) -> Locate:
    """Return the placement of keys as a store encodes them. Windows go with their inner key."""
    source = group.sources[0]
    locate = bind_record_locator(worker, group, source, by_spelling=by_spelling)
    serde = worker.plan.sources[source].key_serde
    target: SerdeTarget = "repartition" if source in worker.plan.writers else "topic"
    codec = get_codec(serde, worker.layout.topics[source][0], is_key=True, target=target)
    encode = (target == "topic" and codec.encode_as_producers) or codec.encode
    decode = get_codec(key_serde, topic, is_key=True, target="store").decode

    def locate_store_key(data: bytes) -> int:
        key = decode(data)
        while isinstance(key, Windowed):
            key = key.key
        return locate(encode(_wrap_in_windows(key, serde)))

    return locate_store_key


def bind_spec_locator(
    worker: WorkerContext, group: KeyGroup, spec: StoreSpec, *, by_spelling: bool = False
) -> Locate:
    topic = get_changelog_topic(worker.config.application_id, spec.name)
    return bind_store_locator(worker, group, spec.keys, topic, by_spelling=by_spelling)


def _wrap_in_windows(key: Any, serde: Serde) -> Any:
    if isinstance(serde, TimeWindowed | SessionWindowed):
        return Windowed(_wrap_in_windows(key, serde.inner), 0, 0)
    return key
