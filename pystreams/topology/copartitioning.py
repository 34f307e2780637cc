"""The co-partitioning rules that need no data: counts, key encodings, declared partitioners."""

import uuid
from collections.abc import Iterable, Mapping
from itertools import combinations

from pystreams.errors import CoPartitioningError
from pystreams.operators.lookup_joins import LookupJoin
from pystreams.partitioning import Partitioner, get_partitioner_name, resolve_partitioner
from pystreams.serdes import Serde
from pystreams.serdes.base import get_format, get_key_shape, has_schema_ids
from pystreams.serdes.binding import is_same_serde
from pystreams.topology.components import find_components
from pystreams.topology.plan import Plan

_PROBE_KEYS = ("Key-é1", 7, 1.5, b"key", uuid.UUID(int=7))
_PROBE_BYTES = [str(number).encode() for number in range(1000, 1064)]


def create_mismatch_error(one: str, other: str, difference: str) -> CoPartitioningError:
    return CoPartitioningError(
        f"topics {one!r} and {other!r} are not co-partitioned: {difference}, so equal keys would "
        "not meet. Call repartition() on one side before the join, or read the smaller one with "
        "global_table()"
    )


def create_key_mismatch_error(
    one: str, other: str, one_serde: Serde, other_serde: Serde
) -> CoPartitioningError:
    return create_mismatch_error(
        one,
        other,
        f"their key serdes, {_format_serde(one_serde)} and {_format_serde(other_serde)}, "
        "give one key different bytes (re-key one side with select_key, "
        "so that it takes the other's key serde)",
    )


def find_copartition_groups(plan: Plan, *, by_key: bool) -> list[list[str]]:
    """Groups of source nodes that need equal partition counts; `by_key`, equal placement too."""
    links = [
        [source for side in rule.sides for source in side.sources]
        for rule in plan.graph.co_partitionings
        if not (by_key and rule.counts_only)
    ]
    linked = {source for link in links for source in link}
    return find_components([name for name in plan.sources if name in linked], links)


def get_common_partition_count(counts: Mapping[str, int]) -> int | None:
    """The one partition count of these topics, if there are any."""
    topics = list(counts)
    for topic in topics:
        if counts[topic] != counts[topics[0]]:
            difference = f"they have {counts[topics[0]]} and {counts[topic]} partitions"
            raise create_mismatch_error(topics[0], topic, difference)
    return counts[topics[0]] if topics else None


def is_lookup_only(plan: Plan, node_name: str) -> bool:
    """Return True if, while the tables are empty, this node's records can change no state."""
    reached = {node_name}
    for node in plan.order:
        if reached.intersection(node.parents):
            is_lookup = isinstance(node.operator, LookupJoin)
            if node.stores and not is_lookup:
                return False
            if not isinstance(node.operator, LookupJoin) or node.operator.is_left:
                reached.add(node.name)
    return True


def validate_declared_copartitioning(plan: Plan) -> None:
    """Raise if what the topology itself declares rules a join out."""
    for rule in plan.graph.co_partitionings:
        for one, other in () if rule.counts_only else combinations(rule.sides, 2):
            if encode_differently(one.key_serde, other.key_serde, _PROBE_KEYS):
                topics = (_format_topics(plan, side.sources) for side in (one, other))
                raise create_key_mismatch_error(
                    next(topics), next(topics), one.key_serde, other.key_serde
                )
    for group in find_copartition_groups(plan, by_key=False):
        sources = [plan.sources[name] for name in group]
        get_common_partition_count(
            {source.label: source.partitions for source in sources if source.partitions}
        )
    for group in find_copartition_groups(plan, by_key=True):
        sources = [plan.sources[name] for name in group]
        count = next((source.partitions for source in sources if source.partitions), 12)
        declared = [(source.label, source.partitioner) for source in sources if source.partitioner]
        for (first, partitioner), (second, other_partitioner) in combinations(declared, 2):
            if _partition_differently(partitioner, other_partitioner, count):
                names = " and ".join(map(get_partitioner_name, (partitioner, other_partitioner)))
                raise create_mismatch_error(first, second, f"their partitioners are {names}")


def encode_differently(one: Serde, other: Serde, keys: Iterable[object]) -> bool:
    formats = {get_format(one), get_format(other)}
    if is_same_serde(one, other):
        return False
    if "bytes" in formats:  # stores leave schema ids out, so raw keys would find nothing there
        return has_schema_ids(one) or has_schema_ids(other)
    if None not in formats and len(formats) > 1:
        return True
    if None not in formats and formats != {"json"}:  # one layout, and perhaps a registry behind it
        return len({get_key_shape(one), get_key_shape(other)} - {None}) > 1
    for key in keys:
        try:
            if one.serialize(key, "", is_key=True) != other.serialize(key, "", is_key=True):
                return True
        except Exception:  # a serde does not accept this key's type
            continue
    return False


def _partition_differently(one: Partitioner, other: Partitioner, count: int) -> bool:
    place_one, place_other = resolve_partitioner(one), resolve_partitioner(other)
    try:
        return any(place_one(key, count) != place_other(key, count) for key in _PROBE_BYTES)
    except Exception:  # a custom partitioner that expects other keys
        return False


def _format_topics(plan: Plan, sources: frozenset[str]) -> str:
    return ", ".join(sorted(plan.sources[name].label for name in sources))


def _format_serde(serde: Serde) -> str:
    return repr(serde) if get_format(serde) else type(serde).__name__
