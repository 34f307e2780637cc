"""What the commands that change a stopped app's state share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, open_transport, resolve_client_config
from pystreams.cli.confirmation import confirm
from pystreams.cli.loading import LoadedApp
from pystreams.cli.logs import Command, log_options
from pystreams.cli.progress import ProgressDisplay, ProgressEntry
from pystreams.cli.settings import Overrides, setting_options
from pystreams.runtime.changes.session import Change, ChangeSession


def session_options(command: Command) -> Command:
    names = ("application_id", *CONNECTION_SETTINGS, "processing_guarantee", "replication_factor")
    return setting_options(*names)(log_options(command))


@contextmanager
def open_session(loaded: LoadedApp, overrides: Overrides) -> Iterator[ChangeSession]:
    config = resolve_client_config(overrides, loaded.config)
    with (
        open_transport(config) as transport,
        ChangeSession(loaded.plan, config, transport) as session,
    ):
        yield session


def run_change(
    session: ChangeSession,
    command: str,
    plan_change: Callable[[], Change | None],
    *,
    dry_run: bool,
    yes: bool,
) -> bool:
    """First finish a change that was interrupted. Return False if there was nothing to do."""
    if not dry_run:
        session.lock()

    def approve(actions: list[str]) -> bool:
        if dry_run or not yes:
            click.echo("\n".join(f"would {action}" for action in actions))
        if not (dry_run or yes):
            confirm(f"Change the state of {session.worker.config.application_id}?")
        return not dry_run

    if pending := session.read_pending():
        if not approve([f"finish the interrupted `pystreams {pending.command}`"]):
            return True
        with _show_progress(session):
            session.finish(pending)
        click.echo(f"finished the interrupted `pystreams {pending.command}`")
    elif not dry_run:
        session.delete_redo_log()
    with _show_progress(session):
        change = plan_change()
    if change and approve(change.summary):
        with _show_progress(session):
            session.apply(command, change)
        click.echo("\n".join(f"done: {action}" for action in change.summary))
    return bool(change or pending)


@contextmanager
def _show_progress(session: ChangeSession) -> Iterator[None]:
    with ProgressDisplay(bars=True) as display:
        session.report_progress = lambda label, done, total: display.show(
            [ProgressEntry(label, done, total, done)]
        )
        yield
