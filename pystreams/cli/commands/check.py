"""`pystreams check`."""

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, open_transport, resolve_client_config
from pystreams.cli.loading import load
from pystreams.cli.logs import log_options
from pystreams.cli.settings import Overrides, setting_options
from pystreams.runtime.intervals import RuntimeIntervals
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.topics.internal_topic_manager import InternalTopicManager


@click.command("check")
@click.argument("app")
@setting_options("application_id", *CONNECTION_SETTINGS, "on_error")
@log_options
def command(app: str, overrides: Overrides) -> None:
    """Test APP against a cluster, as a start would, and change nothing.

    Its topics must exist, joined topics must be partitioned alike, and it must fit the state that
    an earlier version left. Exits with 3 if not.
    """
    loaded = load(app)
    config = resolve_client_config(overrides, loaded.config)
    with open_transport(config) as transport:
        manager = InternalTopicManager.load_and_validate(
            loaded.plan, config, transport, RuntimeIntervals(), Metrics()
        )
    layout, existing = manager.layout, manager.topics.existing
    for topic in layout.external:
        click.echo(f"reads {topic} (partitions: {layout.partitions[topic]})")
    for topic in dict.fromkeys(s.topic for s in loaded.plan.sinks.values() if not s.internal):
        click.echo(f"writes {topic} (partitions: {existing[topic].partitions})")
    for name, partitions, *_ in manager.internal_topics:
        verb = "keeps" if name in existing else "will create"
        click.echo(f"{verb} {name} (partitions: {partitions})")
    click.echo(f"ok: {config.application_id} can start (tasks: {len(layout.tasks)})")
