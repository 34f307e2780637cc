"""`pystreams skip`."""

import re

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, open_transport, resolve_client_config
from pystreams.cli.confirmation import confirm, confirmation_options
from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.loading import LoadedApp, load
from pystreams.cli.logs import log_options
from pystreams.cli.settings import Overrides, setting_options
from pystreams.errors import MissingTopicError
from pystreams.names import is_legal
from pystreams.record import TopicPartition
from pystreams.runtime.intervals import read_system_clock
from pystreams.runtime.topics.meta_topic import fetch_record
from pystreams.runtime.topics.skip_list import add_to_skip_list
from pystreams.runtime.topics.stopped_group import refuse_if_running
from pystreams.transport.protocol import Transport


def _parse_location(text: str) -> tuple[TopicPartition, int]:
    match = re.fullmatch(r"(.*):([0-9]{1,9}):([0-9]{1,18})", text)
    if match is None or not is_legal(match[1]):
        raise ValueError(f"{text!r} is not TOPIC:PARTITION:OFFSET")
    return TopicPartition(match[1], int(match[2])), int(match[3])


@click.command("skip")
@click.argument("location", type=_parse_location, metavar="TOPIC:PARTITION:OFFSET")
@click.option("--app", metavar="APP", help="Take the settings from this app.")
@confirmation_options
@setting_options("application_id", *CONNECTION_SETTINGS)
@log_options
def command(
    location: tuple[TopicPartition, int],
    app: str | None,
    dry_run: bool,
    yes: bool,
    overrides: Overrides,
) -> None:
    """Make a stopped app skip one input record, as named by its error.

    The records before and after it are processed, and the topic is not changed. Give --app or
    --application-id.
    """
    (partition, offset), loaded = location, load(app) if app else None
    config = resolve_client_config(overrides, loaded.config if loaded else None)
    group, meta_topic = config.application_id, f"{config.application_id}-meta"
    with open_transport(config) as transport:
        topics = transport.run(transport.describe_topics([partition.topic, meta_topic]))
        if meta_topic not in topics:
            raise CommandError(Exit.APP, f"{group!r} has never run here: check the application id")
        if partition.topic not in topics or partition[1] >= topics[partition.topic].partitions:
            raise MissingTopicError(f"{partition} does not exist")
        refuse_if_running(transport, group)
        _check_unprocessed(transport, group, loaded, partition, offset)
        record = fetch_record(transport, partition, offset)
        if record is None:
            raise CommandError(Exit.REFUSED, f"{partition} has no committed record at {offset}")
        description = (
            f"offset {offset} of {partition} (key {repr(record.key)[:80]}, "
            f"timestamp {record.timestamp}, {len(record.value or b''):,} bytes)"
        )
        if dry_run or not yes:
            click.echo(f"would skip {description}")
        if dry_run:
            return
        if not yes:
            confirm(f"Skip it in {group}?")
        topic_id, now = topics[partition.topic].id, read_system_clock()
        transport.run(add_to_skip_list(transport, meta_topic, partition, topic_id, offset, now))
    click.echo(f"{group} will skip {description}")


def _check_unprocessed(
    transport: Transport,
    group: str,
    loaded: LoadedApp | None,
    partition: TopicPartition,
    offset: int,
) -> None:
    committed = transport.run(transport.fetch_committed_offsets(group, [partition], stable=True))
    if partition in committed:
        if offset < (position := committed[partition].offset):
            problem = f"{group} has already processed {partition} up to offset {position}"
            raise CommandError(Exit.REFUSED, f"{problem}: nothing was changed")
    elif not (loaded and any(s.reads(partition.topic) for s in loaded.plan.sources.values())):
        raise CommandError(
            Exit.REFUSED,
            f"{group} has no committed offset for {partition}: check the topic, and if the app "
            "does read it, as for a global table, add --app",
        )
