"""`pystreams reset`."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import filelock

from pystreams.cli.cluster import CONNECTION_SETTINGS, open_transport, resolve_client_config
from pystreams.cli.confirmation import confirm, confirmation_options
from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.loading import load
from pystreams.cli.logs import log_options
from pystreams.cli.settings import Overrides, setting_options
from pystreams.runtime.restoration.state_directory import get_application_directory
from pystreams.runtime.topics.manifest import read_manifest
from pystreams.runtime.topics.meta_topic import define_meta_topic
from pystreams.runtime.topics.pending_change import read_pending_change
from pystreams.runtime.topics.redo_log_topic import get_change_log_topic, get_redo_log_topic
from pystreams.runtime.topics.stopped_group import refuse_if_running
from pystreams.transport.protocol import Transport

log = logging.getLogger("pystreams")


@click.command("reset")
@click.argument("app", required=False)
@confirmation_options
@setting_options("application_id", *CONNECTION_SETTINGS, "state_dir")
@log_options
def command(app: str | None, dry_run: bool, yes: bool, overrides: Overrides) -> None:
    """Delete a stopped app's offsets, internal topics and state on this machine.

    At its next start it reads its input from the beginning, and writes its output again. Input and
    output topics stay as they are. Give APP or --application-id. Run it on every machine that
    keeps state.
    """
    config = resolve_client_config(overrides, load(app).config if app else None)
    group = config.application_id
    with open_transport(config) as transport, ExitStack() as locks:
        refuse_if_running(transport, group)
        parent = get_application_directory(config, transport.run(transport.get_cluster_id()))
        directories = [f for f in sorted(parent.glob("*")) if re.fullmatch(r"worker-\d+", f.name)]
        for directory in directories:
            locks.enter_context(_lock_directory(directory))
        topics = transport.run(_list_internal_topics(transport, group))
        resources = [
            f"the offsets of group {group}",
            *(f"topic {topic}" for topic in topics),
            *(f"directory {directory}" for directory in directories),
        ]
        if dry_run or not yes:
            click.echo("\n".join(f"would delete {each}" for each in resources))
        if dry_run:
            return
        if not yes:
            confirm(f"Reset {group}? This cannot be undone")
            refuse_if_running(transport, group)
        # The broker refuses this if a worker has just joined. The manifest goes last, so that a
        # reset that is cut short can be run again.
        transport.run(transport.delete_group(group))
        transport.run(transport.delete_topics(topics[:-1]))
        for directory in directories:
            shutil.rmtree(directory)
        transport.run(transport.delete_topics(topics[-1:]))
        click.echo("\n".join(f"deleted {each}" for each in resources))


async def _list_internal_topics(transport: Transport, group: str) -> list[str]:
    """Those in the app's manifest, and then the manifest's own. Names alone prove nothing:
    `orders-v2-counts-changelog` may belong to `orders` or to `orders-v2`."""
    existing, meta = await transport.describe_topics(), define_meta_topic(f"{group}-meta")
    manifest = None
    if meta.name in existing and existing[meta.name].partitions == meta.partitions:
        manifest = await read_manifest(transport, meta.name)
    if manifest is None:
        pattern = re.compile(rf"{re.escape(group)}-.*-(changelog|repartition)")
        if similar_names := sorted(filter(pattern.fullmatch, existing)):
            log.warning(
                "no manifest says that these are the app's, so they stay: %s",
                ", ".join(similar_names),
            )
        return []
    listed = {
        *manifest.changelogs,
        *manifest.repartitions,
        get_redo_log_topic(group),
        get_change_log_topic(group),
    }
    if pending := await read_pending_change(transport, meta.name):
        listed.update(pending.partition_counts)
    return [*sorted(listed & existing.keys()), meta.name]


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(directory / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise CommandError(
            Exit.REFUSED, f"a running instance holds {directory}: stop it first"
        ) from None
    with lock:
        yield
