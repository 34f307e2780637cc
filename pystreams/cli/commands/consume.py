"""`pystreams consume`."""

import asyncio

import click

from pystreams.cli.cluster import CONNECTION_SETTINGS, resolve_client_config
from pystreams.cli.files.output import (
    OutputRecord,
    create_output_serde,
    headers_to_json,
    to_json_value,
    write_records,
)
from pystreams.cli.logs import log_options
from pystreams.cli.serde_options import SerdeOptions, serde_options
from pystreams.cli.settings import Overrides, setting_options
from pystreams.clients.consumer import Consumer
from pystreams.errors import SerializationError
from pystreams.serdes.binding import is_same_serde


@click.command("consume")
@click.argument("topics", nargs=-1, required=True)
@click.option("--follow", "-f", is_flag=True, help="Wait for more records, until interrupted.")
@click.option("--new", is_flag=True, help="Skip what the topics hold now, and follow.")
@click.option("--max-records", "-n", type=click.IntRange(1), metavar="N", help="Stop after N.")
@serde_options
@setting_options(*CONNECTION_SETTINGS)
@log_options
def command(
    topics: tuple[str, ...],
    follow: bool,
    new: bool,
    max_records: int | None,
    serde_options: SerdeOptions,
    overrides: Overrides,
) -> None:
    """Print the committed records of TOPICS as JSON Lines, from their start to their end.

    It joins no group and commits nothing.
    """
    config = resolve_client_config(overrides, serde_options.config, application_id="pystreams")
    first, *others = map(serde_options.get_serdes, topics)
    if not all(
        is_same_serde(first.keys, o.keys) and is_same_serde(first.values, o.values) for o in others
    ):
        raise click.UsageError("these topics have different serdes: consume one at a time")
    consumer = Consumer[object, object](
        config.bootstrap_servers,
        topics,
        key_serde=create_output_serde(first.keys),
        value_serde=create_output_serde(first.values),
        start="latest" if new else "earliest",
        until_end=not (follow or new),
        security=config.security,
        outage_timeout=config.outage_timeout,
    )
    try:
        asyncio.run(_print_records(consumer, max_records))
    except SerializationError as error:
        raise SerializationError(
            f"{error}. Give --app, or --key-serde and --value-serde"
        ) from error


async def _print_records(consumer: Consumer[object, object], limit: int | None) -> None:
    lines: list[OutputRecord] = []
    arrived = asyncio.Event()

    def flush() -> None:
        batch, lines[:] = lines[:], []
        write_records(batch)

    async def flush_when_idle() -> None:
        while await arrived.wait():
            arrived.clear()
            flush()

    async def collect_records() -> None:
        count = 0
        async for record in consumer:
            key, value = to_json_value(record.key), to_json_value(record.value)
            headers, position = headers_to_json(record.headers), (record.partition, record.offset)
            lines.append(
                OutputRecord(record.topic, key, value, record.timestamp, headers, *position)
            )
            arrived.set()
            count += 1
            if count == limit:
                return

    async with consumer:
        tasks = [asyncio.create_task(job()) for job in (collect_records, flush_when_idle)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            flush()
