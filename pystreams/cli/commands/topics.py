"""`pystreams topics`."""

from collections.abc import Mapping

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, open_transport, resolve_client_config
from pystreams.cli.confirmation import confirm, confirmation_options
from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.loading import LoadedApp, load
from pystreams.cli.logs import log_options
from pystreams.cli.settings import Overrides, setting_options
from pystreams.cli.tables import print_table
from pystreams.config import Config, DeadLetter
from pystreams.errors import MissingTopicError
from pystreams.names import NAME_RULE, is_legal
from pystreams.record import TopicPartition
from pystreams.runtime.topics.manifest import read_manifest
from pystreams.runtime.topics.meta_topic import define_meta_topic
from pystreams.runtime.topics.stopped_group import refuse_if_running
from pystreams.transport.protocol import NewTopic, TopicInfo, Transport

_PARTITIONS = click.IntRange(1, 100_000)


def _parse_topic(text: str) -> tuple[str, int | None]:
    name, colon, count = text.partition(":")
    if not is_legal(name):
        raise ValueError(f"{name!r} cannot name a topic: {NAME_RULE}")
    return name, _PARTITIONS(count) if colon else None


def _parse_setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


@click.group("topics")
def command() -> None:
    """Create, list and delete topics."""


@command.command()
@click.argument("topics", nargs=-1, type=_parse_topic, metavar="[TOPIC[:PARTITIONS]]...")
@click.option("--app", metavar="APP", help="Also the topics that this app reads and writes.")
@click.option("--partitions", "-p", type=_PARTITIONS, metavar="N", help="[default: 1]")
@click.option(
    "--config",
    "settings",
    type=_parse_setting,
    multiple=True,
    metavar="NAME=VALUE",
    help="A topic setting, such as cleanup.policy=compact.",
)
@setting_options(*CONNECTION_SETTINGS, "replication_factor")
@log_options
def create(
    topics: tuple[tuple[str, int | None], ...],
    app: str | None,
    partitions: int | None,
    settings: tuple[tuple[str, str], ...],
    overrides: Overrides,
) -> None:
    """Create topics. One that exists is left as it is."""
    if not (topics or app):
        raise click.UsageError("name a topic, or give --app")
    loaded = load(app) if app else None
    config = resolve_client_config(
        overrides, loaded.config if loaded else None, application_id="pystreams"
    )
    requested = (_get_app_topics(loaded, config) if loaded else {}) | dict(topics)
    counts = {name: count or partitions for name, count in requested.items()}
    with open_transport(config) as transport:
        existing = transport.run(transport.describe_topics(counts))
        for name, info in existing.items():
            if counts[name] not in (None, info.partitions):
                problem = f"topic {name!r} exists with {info.partitions} partitions"
                raise CommandError(
                    Exit.REFUSED, f"{problem}, not {counts[name]}: nothing was created"
                )
        new = [NewTopic(n, c or 1, dict(settings)) for n, c in counts.items() if n not in existing]
        transport.run(transport.create_topics(new))
    for name, info in existing.items():
        click.echo(f"{name} exists (partitions: {info.partitions})")
    for topic in new:
        click.echo(f"created {topic.name} (partitions: {topic.partitions})")


@command.command("list")
@setting_options(*CONNECTION_SETTINGS)
@log_options
def list_topics(overrides: Overrides) -> None:
    """List the cluster's topics."""
    with open_transport(
        resolve_client_config(overrides, None, application_id="pystreams")
    ) as transport:
        topics = transport.run(transport.describe_topics())
    print_table(["topic", "partitions"], sorted((n, t.partitions) for n, t in topics.items()))


@command.command()
@click.argument("names", nargs=-1, required=True, metavar="TOPIC...")
@confirmation_options
@setting_options(*CONNECTION_SETTINGS)
@log_options
def delete(names: tuple[str, ...], dry_run: bool, yes: bool, overrides: Overrides) -> None:
    """Delete topics and their records. Names are exact, never patterns."""
    config = resolve_client_config(overrides, None, application_id="pystreams")
    with open_transport(config) as transport:
        existing, descriptions = transport.run(transport.describe_topics()), {}
        for name in names:
            if name not in existing:
                raise MissingTopicError(f"topic {name!r} does not exist: nothing was deleted")
            if name.startswith("__"):
                raise CommandError(Exit.REFUSED, f"{name!r} is Kafka's own: nothing was deleted")
            descriptions[name] = transport.run(_describe_topic(transport, name, existing[name]))
            for owner in transport.run(_find_owners(transport, name, existing)):
                refuse_if_running(transport, owner)
                descriptions[name] += f", an internal topic of app {owner}"
        if dry_run or not yes:
            click.echo("\n".join(f"would delete {each}" for each in descriptions.values()))
        if dry_run:
            return
        if not yes:
            confirm("Delete? This cannot be undone")
        transport.run(transport.delete_topics(descriptions))
    click.echo("\n".join(f"deleted {each}" for each in descriptions.values()))


async def _describe_topic(transport: Transport, name: str, info: TopicInfo) -> str:
    partitions = [TopicPartition(name, number) for number in range(info.partitions)]
    starts = await transport.list_offsets(partitions, "start")
    ends = await transport.list_offsets(partitions, "end")
    offset_count = sum(ends.values()) - sum(starts.values())
    return f"{name} (partitions: {info.partitions}, offsets: {offset_count:,})"


async def _find_owners(
    transport: Transport, topic: str, existing: Mapping[str, TopicInfo]
) -> list[str]:
    """Return the apps whose manifest lists `topic`, or is stored in it."""
    owners = []
    for name, info in existing.items():
        is_meta = name.endswith("-meta") and info.partitions == define_meta_topic(name).partitions
        if is_meta and topic.startswith(name.removesuffix("meta")):
            manifest = await read_manifest(transport, name)
            if manifest and topic in {name, *manifest.changelogs, *manifest.repartitions}:
                owners.append(name.removesuffix("-meta"))
    return owners


def _get_app_topics(loaded: LoadedApp, config: Config) -> dict[str, int | None]:
    topics: dict[str, int | None] = {
        sink.topic: None for sink in loaded.plan.sinks.values() if not sink.internal
    }
    if isinstance(config.on_error, DeadLetter):
        topics[config.on_error.topic] = None
    for source in loaded.plan.sources.values():
        if isinstance(source.topics, tuple) and not source.internal:
            topics |= dict.fromkeys(source.topics, source.partitions)
    return topics
