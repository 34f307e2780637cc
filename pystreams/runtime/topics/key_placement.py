"""Whether a repartition topic is partitioned by canonical keys, or by keys as they are spelled."""

from collections.abc import Container, Mapping

from pystreams.errors import UpgradeError
from pystreams.serdes.base import get_codec
from pystreams.topology.components import find_components
from pystreams.topology.copartitioning import find_copartition_groups
from pystreams.topology.layout import RESET_HINT, Layout


def can_place_canonically(layout: Layout, source: str, matched_topics: Container[str]) -> bool:
    """`matched_topics` must be partitioned like a user's topic. The choice matters only for keys
    that have several spellings, on several partitions."""
    topic = layout.repartitions.get(source)
    if topic is None or topic in matched_topics or layout.partitions[topic] == 1:
        return False
    serde = layout.plan.sources[source].key_serde
    return get_codec(serde, topic, is_key=True, target="repartition").canonicalize is not None


def choose_canonical_topics(
    layout: Layout, matched_topics: Container[str], in_use: Mapping[str, bool]
) -> set[str]:
    """`in_use` says of each topic that has been written to whether it is canonical. Since state is
    partitioned like it, it must stay so, and the topics that it is joined to must match."""
    canonical_topics: set[str] = set()
    for sources in find_components(
        list(layout.plan.sources), find_copartition_groups(layout.plan, by_key=True)
    ):
        topics = {topic: source for source in sources for topic in layout.topics[source]}
        spelled = [
            topic
            for topic, source in topics.items()
            if in_use.get(topic) is False
            or not can_place_canonically(layout, source, matched_topics)
        ]
        fixed = [topic for topic in topics if in_use.get(topic)]
        if not spelled:
            canonical_topics.update(topics)
        elif fixed and (other := next((topic for topic in spelled if topic not in fixed), None)):
            raise UpgradeError(
                f"repartition topic {fixed[0]!r} and its state are partitioned by canonical keys, "
                f"but it must now match topic {other!r}, which is partitioned by keys as they are "
                f"spelled. Call repartition() on that side before the join. {RESET_HINT}"
            )
    return canonical_topics
