"""`pystreams rescale`."""

import click

from pystreams.cli.confirmation import confirmation_options
from pystreams.cli.loading import load
from pystreams.cli.settings import Overrides
from pystreams.cli.state_change import open_session, run_change, session_options
from pystreams.runtime.changes.rescale import plan_rescale


@click.command("rescale")
@click.argument("app")
@confirmation_options
@session_options
def command(app: str, dry_run: bool, yes: bool, overrides: Overrides) -> None:
    """Move a stopped app's state after partitions were added to its source topics.

    Records that are still unread in their keys' old partitions move too. Run it once all producers
    use the new partition count. If it is interrupted, run it again.
    """
    with open_session(load(app), overrides) as session:
        if not run_change(
            session, "rescale", lambda: plan_rescale(session), dry_run=dry_run, yes=yes
        ):
            click.echo("nothing to do: the app's state fits the partitions of its sources")
