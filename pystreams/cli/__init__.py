"""The `pystreams` command."""

import sys
from importlib import import_module
from typing import Any, NoReturn

import click

# A command's module is imported only to run it, so that `--help` starts at once.
_COMMANDS = {
    "run": "Run an app on Kafka, or on files with no broker.",
    "describe": "Show a topology as text, Mermaid or SVG.",
    "check": "Test whether an app can start on a cluster. Changes nothing.",
    "lag": "Show how far an app is behind its input.",
    "reset": "Delete an app's state, so that it reads its input again.",
    "skip": "Make a stopped app skip one input record.",
    "dlq": "Replay dead letters.",
    "topics": "Create, list and delete topics.",
    "rescale": "Move an app's state after partitions were added.",
    "state": "Dump or load the rows of a store.",
    "import-kafka-streams": "Take over from a stopped Java Kafka Streams app.",
    "produce": "Write records from files to a topic.",
    "consume": "Print the records of topics.",
    "avro": "Generate dataclasses from Avro schemas.",
}


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"{__name__}.commands.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from pystreams.cli.exits import report_errors

        with report_errors():
            return super().invoke(ctx)


@click.group(
    cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="pystreams")
def _root() -> None:
    """Kafka Streams for Python.

    \b
      pystreams run app.py --input lines=book.txt
      pystreams run app.py --bootstrap-servers localhost:9092 --application-id word-count
    """


def main() -> NoReturn:
    sys.exit(_root(prog_name="pystreams"))
