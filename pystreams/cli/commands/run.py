"""`pystreams run`."""

import re
import signal

import click

from pystreams.cli import logs
from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.files.options import FileOptions, file_options
from pystreams.cli.loading import LoadedApp, load
from pystreams.cli.run_progress import RunProgressListener
from pystreams.cli.settings import Overrides, setting_options
from pystreams.runtime.kafka_streams import KafkaStreams


def _parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?(\d{1,5})", text)
    if match is None:
        raise ValueError(f"{text!r} is not PORT or HOST:PORT")
    return match[1] or "127.0.0.1", int(match[2])


@click.command("run")
@click.argument("app")
@click.option(
    "--input",
    "-i",
    "inputs",
    multiple=True,
    metavar="TOPIC=FILE",
    help="Run with no broker, reading this topic from a file, or from - (standard input).",
)
@click.option(
    "--output",
    "-o",
    "outputs",
    multiple=True,
    metavar="TOPIC=FILE",
    help="Write this topic to a file, not to standard output.",
)
@click.option("--keep-open", is_flag=True, help="Do not close windows at the end of the files.")
@file_options
@click.option(
    "--http",
    type=_parse_address,
    metavar="[HOST:]PORT",
    envvar="PYSTREAMS_HTTP",
    help="Serve queries, metrics and the dashboard. Beyond loopback, set PYSTREAMS_HTTP_TOKEN.",
)
@setting_options()
@logs.log_options
def command(
    app: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    keep_open: bool,
    file_options: FileOptions,
    http: tuple[str, int] | None,
    overrides: Overrides,
) -> None:
    """Run APP on Kafka until it is stopped, or with --input, on files.

    APP is a file or module with an `app` or a `topology`, or module:name. Each setting, from
    --http on, is also a variable: --state-dir is PYSTREAMS_STATE_DIR. Options for reading files
    take VALUE, or TOPIC=VALUE for one topic.
    """
    if not inputs:
        for flag in [
            *file_options.flags,
            *["--output"] * len(outputs),
            *["--keep-open"] * keep_open,
        ]:
            raise click.UsageError(f"{flag} needs --input")
        _run_on_kafka(load(app), overrides, http)
        return
    from pystreams.cli.offline.run import run_on_files

    get_source = click.get_current_context().get_parameter_source
    for name in ("bootstrap_servers", "http", "workers", "stop_at"):
        if get_source(name) is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(
                f"--{name.replace('_', '-')} is for Kafka, and --input for files"
            )
    loaded = load(app)
    settings = overrides.apply_to(loaded.config, application_id="app", bootstrap_servers="memory")
    settings["state_dir"] = overrides.config.get("state_dir")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its state is removed
    run_on_files(loaded.topology, settings, inputs, outputs, file_options, keeps_open=keep_open)


def _run_on_kafka(loaded: LoadedApp, overrides: Overrides, http: tuple[str, int] | None) -> None:
    if loaded.app is None and overrides.config.keys().isdisjoint(
        {"bootstrap_servers", "client_properties"}
    ):
        raise click.UsageError(
            "give --bootstrap-servers and --application-id, or --input TOPIC=FILE to run on files"
        )
    settings = overrides.apply_to(loaded.config)
    app = loaded.app or KafkaStreams(loaded.topology, **settings)
    if loaded.app and (overrides.config or overrides.security):
        app.configure(**settings)
    if http:
        try:
            from pystreams.web import serve
        except ImportError as error:
            raise CommandError(Exit.USAGE, f"--http: {error}") from None
        serve(app, host=http[0], port=http[1])
    logs.enable_timestamps()
    app.add_state_listener(RunProgressListener(app))
    app.run()
