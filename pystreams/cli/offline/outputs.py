"""Where each output topic's records go: a file, or standard output."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.files.input_file import InputFile
from pystreams.cli.files.options import split_topic
from pystreams.cli.files.output import (
    OutputRecord,
    create_output_serde,
    headers_to_json,
    to_json_value,
    write_records,
)
from pystreams.cli.offline.file_runtime import FileRuntime
from pystreams.operators.source_sink import RoutingSink
from pystreams.serdes import Json, Serde
from pystreams.serdes.base import get_codec, get_format
from pystreams.transport.memory.cluster import StoredRecord

_UNSUPPORTED_EXTENSIONS = (
    ".csv",
    ".tsv",
    ".avro",
    ".parquet",
    ".xlsx",
    ".gz",
    ".zst",
    ".bz2",
    ".xz",
)

# Formats that accept fewer byte strings are tried first.
_DECODING_RANKS: dict[str | None, int] = {
    **dict.fromkeys(("avro", "protobuf", "json-schema"), 0),
    "json": 1,
    "text": 3,
    "bytes": 4,
}

Decode = Callable[[bytes], Any]


class OutputWriter:
    def __init__(
        self,
        runtime: FileRuntime,
        arguments: Sequence[str],
        inputs: Sequence[InputFile],
        stack: ExitStack,
    ) -> None:
        self._runtime = runtime
        self.counts: Counter[str] = Counter()
        paths = _parse_output_paths(runtime, arguments, inputs)
        files = {
            path: stack.enter_context(open(path, "wb"))  # noqa: SIM115
            for path in dict.fromkeys(paths.values())
            if path
        }
        self._files = {topic: files[path] if path else None for topic, path in paths.items()}
        self._get_route = cache(self._find_route)

    def write(self, records: list[tuple[str, StoredRecord]], default_timestamp: int) -> None:
        """A timestamp equal to `default_timestamp` is omitted."""
        batches: dict[BinaryIO | None, list[OutputRecord]] = {}
        last_topic = None
        routes = {
            topic: self._get_route(topic, len(self._runtime.list_sinks(topic)))
            for topic in {topic for topic, _ in records}
        }
        for topic, record in records:
            if topic is not last_topic:
                file, decode_key, decode_value = routes[topic]
                last_topic, add = topic, batches.setdefault(file, []).append
            key, value, timestamp = record.key, record.value, record.timestamp
            add(
                OutputRecord(
                    topic,
                    None if key is None else decode_key(key),
                    None if value is None else decode_value(value),
                    None if timestamp == default_timestamp else timestamp,
                    headers_to_json(record.headers) if record.headers else None,
                )
            )
        self.counts.update(topic for topic, _ in records)
        for file, lines in batches.items():
            write_records(lines, file)

    def _find_route(self, topic: str, sink_count: int) -> tuple[BinaryIO | None, Decode, Decode]:
        """`sink_count` is part of the cache key: another sink may choose `topic` later."""
        pairs = [(sink.key_serde, sink.value_serde) for sink in self._runtime.list_sinks(topic)]
        keys, values = zip(*pairs or [self._runtime.get_output_serdes(topic)], strict=True)
        file = self._files.get(topic, self._files.get(None))
        return (
            file,
            _create_decoder(keys, topic, is_key=True),
            _create_decoder(values, topic, is_key=False),
        )


def _create_decoder(serdes: Sequence[Serde], topic: str, *, is_key: bool) -> Decode:
    """`serdes` are those of the topic's sinks. The first that accepts a record decodes it."""
    if all(type(serde) is Json for serde in serdes):
        return msgspec.Raw
    if any(serde != serdes[0] for serde in serdes):
        serdes = sorted(map(_remove_reader_schema, serdes), key=_get_decoding_rank)
    else:
        serdes = serdes[:1]
    *decoders, decode_last = (
        get_codec(create_output_serde(serde), topic, is_key=is_key).decode for serde in serdes
    )

    def decode(data: bytes) -> Any:
        for try_decode in decoders:
            with suppress(Exception):
                return to_json_value(try_decode(data))
        return to_json_value(decode_last(data))

    return decode


def _remove_reader_schema(serde: Any) -> Any:
    """Schema resolution would drop the fields of another sink's Avro schema."""
    if get_format(serde) != "avro":
        return serde
    from pystreams.serdes import Avro

    return Avro(registry=serde.registry)


def _get_decoding_rank(serde: Serde) -> int:
    return _DECODING_RANKS.get(get_format(serde), 2)


def _parse_output_paths(
    runtime: FileRuntime, arguments: Sequence[str], inputs: Sequence[InputFile]
) -> dict[str | None, Path | None]:
    """Return paths by topic; the topic None is the default. A path of None is standard output."""
    has_routing_sink = any(isinstance(node.operator, RoutingSink) for node in runtime.plan.order)
    has_routing_sink |= callable(runtime.config.on_error)  # it may name any dead-letter topic
    paths: dict[str | None, Path | None] = {}
    for topic, text in map(split_topic, arguments):
        path, problem = Path(text), None
        if topic in paths:
            problem = "that topic already has an output"
        elif not (topic is None or has_routing_sink or topic in runtime.output_topics):
            problem = f"the app writes only {', '.join(runtime.output_topics) or 'no topic'}"
        elif path.suffix.lower() in _UNSUPPORTED_EXTENSIONS:
            problem = "output is uncompressed JSON Lines, so name the file .jsonl"
        elif path.is_file() and any(os.path.samestat(path.stat(), i.status) for i in inputs):
            problem = "that file is an input, and would be lost"
        if problem:
            raise CommandError(
                Exit.USAGE, f"--output {f'{topic}=' if topic else ''}{text}: {problem}"
            )
        paths[topic] = (
            None if text == "-" else path.resolve() if path.is_file() else path.absolute()
        )
    return paths
