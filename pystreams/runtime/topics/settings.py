"""The settings that internal topics need."""

from collections.abc import Mapping

from pystreams.errors import AccessError, ConfigError
from pystreams.runtime.topics.meta_topic import define_meta_topic
from pystreams.state.spec import StoreSpec
from pystreams.topology.layout import Layout
from pystreams.transport.protocol import NewTopic, Transport, has_configs

_SMALL_SEGMENTS = str(50 << 20)  # brokers delete and compact whole segments, never the newest
_CLEAN_ELECTIONS = {"unclean.leader.election.enable": "false"}  # an unclean one truncates the log
_OPTIONAL = ("segment.bytes", "segment.ms", *_CLEAN_ELECTIONS)  # managed clusters reject these
_REPARTITION = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",  # records are purged once they are consumed
    "retention.bytes": "-1",
    "segment.bytes": _SMALL_SEGMENTS,
    "message.timestamp.type": "CreateTime",
}


def list_internal_topics(layout: Layout) -> list[NewTopic]:
    repartitions = dict.fromkeys((*layout.repartitions.values(), *layout.requeues.values()))
    topics = [define_repartition_topic(name, layout.partitions[name]) for name in repartitions]
    for store, name in layout.changelogs.items():
        spec = layout.plan.graph.stores[store]
        changelog = NewTopic(name, layout.partitions[name], _build_changelog_config(spec))
        topics.append(_add_optional_settings(changelog, dict(spec.changelog_config)))
    return [*topics, _add_optional_settings(define_meta_topic(layout.meta_topic), {})]


def define_repartition_topic(name: str, partition_count: int) -> NewTopic:
    return _add_optional_settings(NewTopic(name, partition_count, _REPARTITION), {})


async def apply_changelog_configs(
    transport: Transport, layout: Layout, configs: Mapping[str, Mapping[str, str]]
) -> None:
    """Give existing changelogs their `changelog_config`. `configs` are their present settings."""
    stores = layout.plan.graph.stores
    expected = {t: dict(stores[store].changelog_config) for store, t in layout.changelogs.items()}
    if outdated := {t: each for t, each in expected.items() if not has_configs(configs[t], each)}:
        await transport.alter_topic_configs(outdated)


def _add_optional_settings(topic: NewTopic, overrides: Mapping[str, str]) -> NewTopic:
    return topic._replace(
        config={**topic.config, **_CLEAN_ELECTIONS, **overrides},
        optional_config_names=[name for name in _OPTIONAL if name not in overrides],
    )


def check_settings(expected: NewTopic, actual: Mapping[str, str]) -> None:
    """Raise `ConfigError` if an existing topic's settings would lose data."""
    policy, retention = actual.get("cleanup.policy", "compact"), int(actual.get("retention.ms", -1))
    if "compact" in expected.config["cleanup.policy"]:
        is_safe = not _has_time_retention(actual)
    else:
        timestamp_type = actual.get("message.timestamp.type", "CreateTime")
        is_safe = not actual or (
            "compact" not in policy and retention < 0 and timestamp_type == "CreateTime"
        )
    if not is_safe:
        settings = ",".join(f"{name}={value}" for name, value in expected.config.items())
        raise ConfigError(
            f"internal topic {expected.name!r} would lose data with its present settings "
            f"(cleanup.policy={policy}, retention.ms={retention}): set {settings}"
        )


def list_formerly_expiring_changelogs(layout: Layout) -> list[str]:
    """Return the changelogs that had a time retention in format 1."""
    stores, kinds = layout.plan.graph.stores, ("window", "session", "join")
    return [topic for store, topic in layout.changelogs.items() if stores[store].kind in kinds]


async def remove_time_retention(transport: Transport, layout: Layout) -> None:
    """Make format 1's changelogs compact-only. Raise `AccessError` without the permission."""
    configs = await transport.describe_topic_configs(list_formerly_expiring_changelogs(layout))
    # A topic that may not be described has no settings here, and is altered to be sure.
    topics = sorted(t for t, config in configs.items() if not config or _has_time_retention(config))
    try:
        await transport.alter_topic_configs({t: {"cleanup.policy": "compact"} for t in topics})
    except AccessError as error:
        raise AccessError(
            f"{error} The migration to format 2 must remove the time retention of "
            f"{', '.join(topics)}. Grant this user AlterConfigs on those topics, or run for each: "
            "kafka-configs.sh --alter --topic TOPIC --add-config cleanup.policy=compact"
        ) from error


def _has_time_retention(config: Mapping[str, str]) -> bool:
    is_deleted = "delete" in config.get("cleanup.policy", "compact")
    return is_deleted and int(config.get("retention.ms", -1)) >= 0


async def remove_size_retention(
    transport: Transport, layout: Layout, configs: Mapping[str, Mapping[str, str]]
) -> None:
    """An existing repartition topic may inherit a size limit, which deletes unread records."""
    topics = [
        t for t in layout.repartitions.values() if int(configs[t].get("retention.bytes", -1)) >= 0
    ]
    if not topics:
        return
    try:
        await transport.alter_topic_configs({topic: {"retention.bytes": "-1"} for topic in topics})
    except AccessError as error:
        raise AccessError(f"{error} Or set retention.bytes=-1 on {', '.join(topics)}.") from error


def _build_changelog_config(spec: StoreSpec) -> dict[str, str]:
    """Stores expire entries by tombstones. A time retention would delete a quiet app's windows."""
    config = {"cleanup.policy": "compact", "message.timestamp.type": "CreateTime"}
    if spec.kind != "key_value" or spec.ttl:  # a restore should not replay all that has expired
        config["segment.bytes"] = _SMALL_SEGMENTS
    return config
