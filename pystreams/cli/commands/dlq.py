"""`pystreams dlq`."""

import logging
from collections.abc import Mapping

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, open_transport, resolve_client_config
from pystreams.cli.confirmation import confirm, confirmation_options
from pystreams.cli.dead_letters import DeadLetterReader
from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.loading import load
from pystreams.cli.logs import log_options
from pystreams.cli.replay_position import ReplayPosition
from pystreams.cli.settings import Overrides, setting_options
from pystreams.errors import MissingTopicError
from pystreams.record import TopicPartition
from pystreams.transport.protocol import MemberAssignment, OffsetAndMetadata, Transport

log = logging.getLogger("pystreams")

_TRANSACTION_BYTES = 1 << 20


@click.group("dlq")
def command() -> None:
    """Work with dead-letter topics."""


@command.command()
@click.argument("topic")
@click.option("--app", metavar="APP", help="Take the connection settings from this app.")
@click.option(
    "--partly-processed",
    type=click.Choice(["refuse", "replay", "skip"]),
    default="refuse",
    show_default=True,
    help="What to do with dead letters from behind a repartition or from a sink.",
)
@confirmation_options
@setting_options(*CONNECTION_SETTINGS)
@log_options
def replay(
    topic: str,
    app: str | None,
    partly_processed: str,
    dry_run: bool,
    yes: bool,
    overrides: Overrides,
) -> None:
    """Write the dead letters in TOPIC back to the topics that they came from.

    Each is written once: a later replay continues after the last letter of this one. Every reader
    of those topics sees the records again.
    """
    app_config = load(app).config if app else None
    config = resolve_client_config(overrides, app_config, application_id="pystreams")
    with open_transport(config) as transport:
        position = ReplayPosition(transport, topic)
        ranges = _find_unreplayed(transport, position, topic)
        skips = partly_processed == "skip"
        preview = DeadLetterReader(transport, skips_partly_processed=skips)
        for partition, offsets in ranges.items():
            for _ in preview.read(partition, offsets):
                pass
        if preview.partly_processed_count and partly_processed == "refuse":
            raise CommandError(
                Exit.REFUSED,
                f"nothing was changed: {preview.partly_processed_count:,} of the "
                f"{preview.counts_by_topic.total():,} records failed behind a repartition or in a "
                "sink. The operators before that point have processed them, and would update their "
                "stores and outputs a second time. Pass --partly-processed replay to accept that, "
                "or --partly-processed skip to replay only the others",
            )
        if dry_run or not yes:
            _print_counts(preview, "would replay")
            if dry_run or not preview.counts_by_topic:
                return
            confirm(f"Replay {preview.counts_by_topic.total():,} records?")
        reader = DeadLetterReader(transport, skips_partly_processed=skips)
        _replay_letters(transport, reader, position, topic, ranges)
        _print_counts(reader, "replayed")


def _find_unreplayed(
    transport: Transport, position: ReplayPosition, topic: str
) -> dict[TopicPartition, range]:
    info = transport.run(transport.describe_topics([topic])).get(topic)
    if info is None:
        raise MissingTopicError(f"topic {topic!r} does not exist")
    partitions = [TopicPartition(topic, number) for number in range(info.partitions)]
    starts = transport.run(transport.list_offsets(partitions, "start"))
    ends = transport.run(transport.list_offsets(partitions, "stable"))
    # Not stable: the transaction of a replay that was killed ends only when the next one begins.
    committed = position.fetch_offsets(partitions, stable=False)
    starts |= {p: max(offset, starts[p]) for p, offset in committed.items()}
    return {partition: range(starts[partition], ends[partition]) for partition in partitions}


def _replay_letters(
    transport: Transport,
    reader: DeadLetterReader,
    position: ReplayPosition,
    topic: str,
    ranges: Mapping[TopicPartition, range],
) -> None:
    """The records are committed together with the position in the dead-letter topic."""
    position.create_backup_topic()
    producer = transport.run(transport.create_producer(position.group))
    # A static member, so that it replaces that of a killed replay without a session timeout.
    membership = transport.create_membership(position.group, "replay")
    generation = transport.run(membership.join([topic], b"", _assign_nothing))
    committed = position.fetch_offsets(ranges, stable=True)
    accumulator = transport.create_accumulator()

    def commit(partition: TopicPartition, offset: int) -> None:
        nonlocal accumulator
        offsets = {partition: OffsetAndMetadata(offset, "")}
        accumulator.add(position.build_backup_records(offsets))
        records, accumulator = accumulator, transport.create_accumulator()
        transport.run(producer.send(records))
        transport.run(producer.commit(offsets, generation))

    for partition, offsets in ranges.items():
        start = max(offsets.start, committed.get(partition, 0))
        for offset, record in reader.read(partition, range(start, offsets.stop)):
            accumulator.add([record] if record else [])
            if accumulator.size > _TRANSACTION_BYTES:
                commit(partition, offset + 1)
        commit(partition, max(start, offsets.stop))
    transport.run(membership.leave())


def _assign_nothing(members: Mapping[str, bytes]) -> dict[str, MemberAssignment]:
    return dict.fromkeys(members, MemberAssignment([], b""))


def _print_counts(reader: DeadLetterReader, verb: str) -> None:
    for topic, count in sorted(reader.counts_by_topic.items()):
        click.echo(f"{verb} {count:,} records to {topic}")
    if not reader.counts_by_topic:
        click.echo("there is nothing to replay")
    if count := reader.partly_processed_count:
        log.warning(
            "%d of them failed behind a repartition or in a sink: the operators before that "
            "process them a second time",
            count,
        )
    for problem, count in reader.counts_by_problem.items():
        log.warning("not replayed: %d dead letters that %s", count, problem)
