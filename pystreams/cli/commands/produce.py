"""`pystreams produce`."""

import asyncio
import logging
from contextlib import ExitStack, closing

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, resolve_client_config
from pystreams.cli.exits import CommandError
from pystreams.cli.files.encoders.base import PreEncoded
from pystreams.cli.files.input_file import InputFile
from pystreams.cli.files.options import FileOptions, ReadOptions, file_options
from pystreams.cli.files.reader import RecordReader
from pystreams.cli.logs import log_options
from pystreams.cli.progress import ProgressDisplay
from pystreams.cli.serde_options import SerdeOptions, TopicSerdes, serde_options
from pystreams.cli.settings import Overrides, setting_options
from pystreams.clients.producer import Producer
from pystreams.config import Config
from pystreams.errors import RecordTooLargeError

log = logging.getLogger("pystreams")

_PROGRESS_INTERVAL_RECORDS = 5000


@click.command("produce")
@click.argument("topic")
@click.argument("files", nargs=-1)
@serde_options
@file_options
@setting_options(*CONNECTION_SETTINGS, "compression")
@log_options
def command(
    topic: str,
    files: tuple[str, ...],
    serde_options: SerdeOptions,
    file_options: FileOptions,
    overrides: Overrides,
) -> None:
    """Write the records in FILES, or on standard input, to TOPIC.

    Files are read as by `run --input`. At a bad line it stops, having written those before it.
    """
    config = resolve_client_config(overrides, serde_options.config, application_id="pystreams")
    job = _produce(
        config, topic, serde_options.get_serdes(topic), files, file_options.resolve(topic, [topic])
    )
    # Unlike asyncio.run, this leaves Ctrl-C able to end a read that blocks.
    with closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(job)


async def _produce(
    config: Config, topic: str, serdes: TopicSerdes, paths: tuple[str, ...], options: ReadOptions
) -> None:
    producer = Producer[bytes, bytes](
        config.bootstrap_servers,
        key_serde=PreEncoded(serdes.keys),
        value_serde=PreEncoded(serdes.values),
        partitioner=serdes.partitioner,
        compression=config.compression,
        security=config.security,
        outage_timeout=config.outage_timeout,
    )
    count, interruption = 0, None
    with ExitStack() as stack:
        input_files = [
            stack.enter_context(InputFile(path, options.encoding)) for path in paths or "-"
        ]
        display = stack.enter_context(ProgressDisplay(bars=bool(paths)))
        async with producer:
            try:
                for input_file in input_files:
                    reader = RecordReader(
                        input_file, topic, serdes.keys, serdes.values, options, uses_decimals=True
                    )
                    for record in reader:
                        try:
                            await producer.send(
                                topic,
                                record.key,
                                record.value,
                                timestamp=record.timestamp,
                                headers=record.headers,
                            )
                        except RecordTooLargeError as error:
                            raise input_file.create_error(record.line_number, error) from None
                        count += 1
                        if count % _PROGRESS_INTERVAL_RECORDS == 0:
                            display.show([reader.get_progress()])
            except (CommandError, KeyboardInterrupt) as error:
                interruption = error  # first deliver the records before it, and say how many
    log.info("wrote %s records to %s", f"{count:,}", topic)
    if interruption:
        raise interruption
