"""`pystreams import-kafka-streams`."""

import click

from pystreams.cli.confirmation import confirmation_options
from pystreams.cli.loading import load
from pystreams.cli.settings import Overrides
from pystreams.cli.state_change import open_session, run_change, session_options
from pystreams.runtime.changes.java_import import plan_import


def _parse_store_names(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise ValueError(f"{text!r} is not OLD=NEW")
    return old, new


@click.command("import-kafka-streams")
@click.argument("app")
@click.option("--from", "java_id", required=True, metavar="ID", help="Java's application.id.")
@click.option(
    "--store",
    "stores",
    type=_parse_store_names,
    multiple=True,
    metavar="OLD=NEW",
    help="Copy Java's store OLD to the app's store NEW. Equal names match without this.",
)
@click.option(
    "--ignore",
    "ignored",
    multiple=True,
    metavar="NAME",
    help="Leave out a store of either app, or a topic that only looks like one of Java's.",
)
@confirmation_options
@session_options
def command(
    app: str,
    java_id: str,
    stores: tuple[tuple[str, str], ...],
    ignored: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    overrides: Overrides,
) -> None:
    """Give a new APP the offsets and stores of a stopped Java Kafka Streams app.

    The Java app's group and topics are only read. If it is interrupted, run it again.
    """
    if len(dict(stores)) < len(stores):
        raise click.UsageError("two --store options name the same Java store")
    with open_session(load(app), overrides) as session:
        if not run_change(
            session,
            "import-kafka-streams",
            lambda: plan_import(session, java_id, dict(stores), ignored),
            dry_run=dry_run,
            yes=yes,
        ):
            click.echo(f"nothing to do: {java_id} has been imported already")
