"""`pystreams avro`."""

from pathlib import Path

import click

from pystreams.cli.logs import log_options
from pystreams.serdes.avro.generate import generate_module


@click.group("avro")
def command() -> None:
    """Work with Avro schemas."""


@command.command()
@click.argument("schemas", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path))
@log_options
def generate(schemas: tuple[str, ...], output: Path | None) -> None:
    """Print a Python module with a dataclass for each record in these .avsc and .avdl files."""
    module = generate_module(schemas).encode()
    if output:
        output.write_bytes(module)
    else:
        click.echo(module, nl=False)
