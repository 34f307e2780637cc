"""`pystreams describe`."""

import sys
from contextlib import redirect_stdout

import click

from pystreams.cli.loading import load
from pystreams.cli.logs import log_options
from pystreams.diagrams.mermaid import render_mermaid
from pystreams.diagrams.svg import render_svg
from pystreams.topology.describe import describe

_FORMATS = {"text": describe, "mermaid": render_mermaid, "svg": render_svg}


@click.command("describe")
@click.argument("app")
@click.option("--format", "output_format", type=click.Choice(list(_FORMATS)), default="text")
@log_options
def command(app: str, output_format: str) -> None:
    """Print the topology of APP. It needs no broker."""
    with redirect_stdout(sys.stderr):
        plan = load(app).plan
    click.echo(_FORMATS[output_format](plan).encode(), nl=False)
