"""`pystreams lag`."""

import json
import sys
from contextlib import redirect_stdout
from typing import NamedTuple

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, open_transport, resolve_client_config
from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.loading import load
from pystreams.cli.logs import log_options
from pystreams.cli.settings import Overrides, setting_options
from pystreams.cli.tables import print_table
from pystreams.record import TopicPartition
from pystreams.runtime.topics.manifest import read_manifest
from pystreams.runtime.topics.renames import resolve_topic_aliases
from pystreams.topology.layout import Layout
from pystreams.topology.plan import Plan
from pystreams.transport.protocol import Transport


class _PartitionLag(NamedTuple):
    topic: str
    partition: int
    committed: int | None
    end: int
    lag: int


@click.command("lag")
@click.argument("app", required=False)
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
@click.option("--max-lag", type=click.IntRange(0), help="Exit with 8 if the total is higher.")
@setting_options("application_id", *CONNECTION_SETTINGS)
@log_options
def command(app: str | None, output_format: str, max_lag: int | None, overrides: Overrides) -> None:
    """Show how many offsets an app has yet to commit, for each partition that it reads.

    Without APP, it shows the topics in which --application-id has committed an offset.
    """
    with redirect_stdout(sys.stderr):
        loaded = load(app) if app else None
    config = resolve_client_config(overrides, loaded.config if loaded else None)
    group = config.application_id
    with open_transport(config) as transport:
        rows = transport.run(_measure_lag(transport, group, loaded.plan if loaded else None))
        members = len(transport.run(transport.list_group_members(group)))
    if not rows and not loaded:
        raise CommandError(
            Exit.APP, f"{group!r} has committed no offsets: check the name, or give APP"
        )
    total = sum(row.lag for row in rows)
    if output_format == "json":
        partitions = [row._asdict() for row in rows]
        click.echo(json.dumps({"lag": total, "workers": members, "partitions": partitions}))
    else:
        print_table(_PartitionLag._fields, rows)
        click.echo(f"total lag {total}, workers running {members}")
    if max_lag is not None and total > max_lag:
        raise CommandError(Exit.LAGGING, f"a lag of {total} is more than --max-lag {max_lag}")


async def _measure_lag(transport: Transport, group: str, plan: Plan | None) -> list[_PartitionLag]:
    counts = {name: info.partitions for name, info in (await transport.describe_topics()).items()}
    topics = set(counts)
    if plan:
        meta_topic = f"{group}-meta"
        stored = await read_manifest(transport, meta_topic) if meta_topic in counts else None
        aliases = resolve_topic_aliases(plan, group, stored) if stored else {}
        layout = Layout(plan, group, counts, topic_aliases=aliases)
        topics &= {
            t for sub in plan.partitioned for s in sub.sources for t in layout.list_read_topics(s)
        }
    partitions = [TopicPartition(t, number) for t in sorted(topics) for number in range(counts[t])]
    committed = await transport.fetch_committed_offsets(group, partitions, stable=False)
    if not plan:
        read = {partition.topic for partition in committed}
        partitions = [partition for partition in partitions if partition.topic in read]
    starts = await transport.list_offsets(partitions, "start")
    ends = await transport.list_offsets(partitions, "end")
    offsets = {partition: found.offset for partition, found in committed.items()}
    return [
        _PartitionLag(
            *p, offsets.get(p), ends[p], max(ends[p] - max(offsets.get(p, 0), starts[p]), 0)
        )
        for p in partitions
    ]
