"""The guards of commands that change a cluster."""

import sys

import click

from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.logs import Command


def confirmation_options(command: Command) -> Command:
    """Add the flags that the command receives as `dry_run` and `yes`."""
    click.option("--yes", "-y", is_flag=True, help="Do not ask.")(command)
    return click.option("--dry-run", is_flag=True, help="Only show what would change.")(command)


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise CommandError(
            Exit.REFUSED, "nothing was changed: standard input is not a terminal, so add --yes"
        )
    if not click.confirm(question, err=True):
        raise CommandError(Exit.REFUSED, "nothing was changed")
