"""Refuses a topology that would orphan or misread what the stored manifest describes."""

from collections.abc import Collection, Mapping

from pystreams.errors import UpgradeError
from pystreams.record import TopicPartition
from pystreams.runtime.topics.manifest import Manifest
from pystreams.serdes.base import StateType
from pystreams.serdes.json_evolution import find_incompatibility
from pystreams.state.table_history import TABLE_HISTORY_PURPOSE
from pystreams.topology.layout import RESET_HINT, Layout
from pystreams.topology.table_lineage import (
    find_parent_tables,
    find_regrouped_windows,
)
from pystreams.transport.protocol import TopicInfo, Transport


async def check_upgrade(
    transport: Transport, group: str, old: Manifest, new: Manifest, topics: Mapping[str, TopicInfo]
) -> None:
    for topic, stored in old.changelogs.items():
        _check_changelog(topic, stored, old, new, topics)
    for topic, stored in old.repartitions.items():
        changed = topic in topics and new.repartitions.get(topic) != stored
        if reason := _compare_types(old.value_types.get(topic), new.value_types.get(topic)):
            changed, stored = topic in topics, f"{stored}; {reason}"
        if changed and await has_unread_records(transport, group, _list_partitions(topic, topics)):
            raise UpgradeError(
                f"repartition topic {topic!r} has unread records ({stored}), which this topology "
                f"would {'misread' if topic in new.repartitions else 'never read'}. Run the "
                "previous version until it has caught up, or delete the topic to give them up"
            )
    for topic, topic_id in new.topic_ids.items():
        is_recreated = (
            old.topic_ids.get(topic, topic_id) != topic_id and topic not in new.changelogs
        )
        if is_recreated and not await transport.fetch_committed_offsets(
            group, _list_partitions(topic, topics), stable=True
        ):
            raise UpgradeError(
                f"source topic {topic!r} was deleted and created again, and the state includes "
                f"its old records. {RESET_HINT}. To keep the state, set the group's offsets in "
                "the new topic with kafka-consumer-groups.sh"
            )


def check_derived_tables(layout: Layout, old: Manifest, written: Collection[str]) -> None:
    """`written` has the internal topics that hold records."""
    changelogs = layout.changelogs
    for store, parents in find_parent_tables(layout.plan).items():
        for parent in sorted(parents):
            if changelogs[store] not in old.changelogs and changelogs[parent] in written:
                raise UpgradeError(
                    f"store {store!r} is new, but derives from table {parent!r}, whose existing "
                    f"rows it would lack. {RESET_HINT}"
                )
            if changelogs[parent] not in old.changelogs and changelogs[store] in written:
                raise UpgradeError(
                    f"table {parent!r} is new, but store {store!r}, which derives from it, already "
                    f"holds rows that it could never retract. {RESET_HINT}"
                )
    _check_regrouped_windows(layout, old, written)


def _check_regrouped_windows(layout: Layout, old: Manifest, written: Collection[str]) -> None:
    """An update retracts the window's previous value, and a final result retracts nothing."""
    for store, windows in find_regrouped_windows(layout.plan).items():
        topic = layout.changelogs[store]
        for window_store, is_final in sorted(windows.items()):
            if (window_topic := layout.changelogs[window_store]) not in written:
                continue
            if is_final and window_topic in old.regrouped_updates.get(topic, ()):
                raise UpgradeError(
                    f"store {window_store!r} now has emit='final', but store {store!r} already "
                    "includes the updates of its open windows, and would add those windows twice. "
                    f"Keep emit='update' and add .suppress('window_closes'). {RESET_HINT}"
                )
            if not is_final and topic not in old.changelogs:
                raise UpgradeError(
                    f"store {store!r} is new, but regroups the updates of {window_store!r}, so it "
                    "would subtract values of open windows that it never added. Use emit='final' "
                    f"for those windows. {RESET_HINT}"
                )


def _check_changelog(
    topic: str, stored: str, old: Manifest, new: Manifest, topics: Mapping[str, TopicInfo]
) -> None:
    is_intact = topic in topics and topics[topic].id == old.topic_ids.get(topic)
    now = new.changelogs.get(topic)
    if now and topic in old.key_shapes and topic in new.key_shapes:
        stored, now = (
            f"{stored} keyed by {old.key_shapes[topic]}",
            f"{now} keyed by {new.key_shapes[topic]}",
        )
    discard_hint = "To give that state up, delete the topic and the state directories"
    if now is None and is_intact and stored.startswith(TABLE_HISTORY_PURPOSE):
        raise UpgradeError(
            f"changelog {topic!r} holds the {TABLE_HISTORY_PURPOSE} for a second lookup, which "
            "this topology does not use. If the table was renamed, give it the old name as "
            "renamed_from=. Otherwise delete that topic and the state directories: the table "
            "is restored from its own changelog"
        )
    if now is None and is_intact:
        added = sorted(new.changelogs.keys() - old.changelogs.keys())
        hint = f" (new here: {', '.join(added)})" if added else ""
        raise UpgradeError(
            f"no store uses changelog {topic!r} any more, so {stored} would be orphaned{hint}. "
            f"If its store was renamed, give it the old name as renamed_from=. {discard_hint}"
        )
    if now not in (None, stored) and is_intact:
        raise UpgradeError(
            f"changelog {topic!r} holds {stored}, but its store is now {now}. Change it back. "
            f"{discard_hint}. {RESET_HINT}"
        )
    if is_intact:
        _check_types(topic, old, new, discard_hint)
    old_inputs, new_inputs = old.inputs.get(topic), new.inputs.get(topic)
    if is_intact and old_inputs and new_inputs and set(old_inputs).isdisjoint(new_inputs):
        raise UpgradeError(
            f"changelog {topic!r} was built from {', '.join(old_inputs)}, but its store now reads "
            f"{', '.join(new_inputs)}. To carry the state over, first run a version that reads "
            f"both. {discard_hint}"
        )
    if now == stored and not is_intact:
        raise UpgradeError(
            f"changelog {topic!r} was deleted, and with it the store's state. {RESET_HINT}"
        )


def _check_types(topic: str, old: Manifest, new: Manifest, discard_hint: str) -> None:
    old_key, new_key = old.key_types.get(topic), new.key_types.get(topic)
    if reason := _compare_types(old_key, new_key, "key", is_exact=True):
        raise UpgradeError(
            f"the keys in changelog {topic!r} would no longer be found, as their type has changed: "
            f"{reason}. Change it back. {discard_hint}. {RESET_HINT}"
        )
    if reason := _compare_types(old.value_types.get(topic), new.value_types.get(topic)):
        raise UpgradeError(
            f"the values in changelog {topic!r} would be misread, as their type has changed: "
            f"{reason}. Change it back, or give the store's serde "
            f"version={old.value_types[topic].version + 1} and migrate=. {discard_hint}"
        )


def _compare_types(
    old: StateType | None, new: StateType | None, path: str = "value", *, is_exact: bool = False
) -> str | None:
    """Format 1 recorded no types."""
    return find_incompatibility(old, new, path, is_exact=is_exact) if old and new else None


def _list_partitions(topic: str, topics: Mapping[str, TopicInfo]) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for number in range(topics[topic].partitions)]


async def has_unread_records(
    transport: Transport, group: str, partitions: list[TopicPartition]
) -> bool:
    committed = await transport.fetch_committed_offsets(group, partitions, stable=True)
    starts = await transport.list_offsets(partitions, "start")
    for partition, end in (await transport.list_offsets(partitions, "stable")).items():
        offset = max(
            starts[partition], committed[partition].offset if partition in committed else 0
        )
        while offset < end:  # what is left may be markers alone
            fetched = await transport.fetch_records(partition, offset)
            if any(True for _ in fetched.records) or fetched.next_offset == offset:
                return True
            offset = fetched.next_offset
    return False
