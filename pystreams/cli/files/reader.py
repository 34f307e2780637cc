"""Converts a file's rows to a topic's serialized records."""

import itertools
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.files import envelopes
from pystreams.cli.files.encoders.base import FieldEncoder, normalize_integer, parse_json
from pystreams.cli.files.encoders.factory import create_encoder
from pystreams.cli.files.envelopes import Envelope, PrintedText
from pystreams.cli.files.formats.console import read_console_rows
from pystreams.cli.files.formats.csv_rows import match_column_names, read_csv_rows
from pystreams.cli.files.formats.detection import FORMAT_BY_EXTENSION, detect_text_format
from pystreams.cli.files.formats.lines import (
    MAX_ARRAY_LENGTH,
    InvalidJson,
    read_json_rows,
    read_text_rows,
    sample_lines,
)
from pystreams.cli.files.formats.parquet import read_parquet_rows
from pystreams.cli.files.input_file import MAX_LINE_LENGTH, InputFile, Rows, abbreviate
from pystreams.cli.files.options import ReadOptions
from pystreams.cli.files.timestamps import TIME_UNITS, parse_timestamp
from pystreams.cli.progress import ProgressEntry
from pystreams.errors import ConfigError
from pystreams.record import Headers
from pystreams.serdes import Serde
from pystreams.serdes.base import SerdeTarget, get_format
from pystreams.serdes.json_checks import find_non_finite, format_path

log = logging.getLogger("pystreams")

_UNSUPPORTED_EXTENSIONS = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".tgz", ".lz4", ".snappy")
_MAX_LEADING_ROWS = 100
# Connect sinks write a file for each partition, named after it and the first offset.
_CONFLUENT_FILE_NAME = re.compile(r".+\+(\d+)\+\d{10,}(-\d+)?\..*")
_AIVEN_FILE_NAME = re.compile(r".+-(\d+)-(\d+)(\..*)?")


class FileRecord(msgspec.Struct, array_like=True, gc=False):
    line_number: int
    key: bytes | None
    value: bytes | None
    timestamp: int | None
    headers: Headers
    # Where the record was exported from, if the file says so.
    topic: str | None = None
    partition: int | None = None


class RecordReader:
    """The constructor reads the first valid row, to detect the layout. It can be iterated once.
    With `uses_decimals`, fractions keep all their digits even if `value_serde` reads floats."""

    def __init__(
        self,
        input_file: InputFile,
        topic: str,
        key_serde: Serde,
        value_serde: Serde,
        options: ReadOptions,
        *,
        passes_invalid_json: bool = False,
        uses_decimals: bool = False,
        target: SerdeTarget = "topic",
    ) -> None:
        self.input_file, self._options = input_file, options
        self.record_count = 0
        self._key_encoder = create_encoder(key_serde, topic, is_key=True, target=target)
        self._value_encoder = create_encoder(value_serde, topic, is_key=False, target=target)
        self._fields = options.key_field, options.value_field, options.timestamp_field
        value_format = get_format(value_serde)
        self._uses_decimals = self._value_encoder.uses_decimals or (
            uses_decimals and value_format == "json"
        )
        rows = self._read_rows(value_format, passes_invalid_json)
        head = _read_until_valid_row(rows)
        self._rows = itertools.chain(head, rows)
        self.is_empty = not head
        first_row = head[-1][1] if head else None
        self._parse_envelope = self._select_envelope_parser(first_row)
        first = Envelope(None, None)
        with suppress(ValueError):  # iteration reports it, with the line number
            first = self._parse_envelope(first_row) if self._parse_envelope else first
        self._file_partition = _find_partition_in_name(input_file.label, first.offset)
        self.has_keys = bool(options.key_field or self._parse_envelope)
        self.has_timestamps = bool(options.timestamp_field) or first.timestamp is not msgspec.UNSET
        self.has_partitions = first.partition is not None or self._file_partition is not None

    def get_progress(self) -> ProgressEntry:
        file = self.input_file
        return ProgressEntry(file.label, file.position, file.size, self.record_count)

    def __iter__(self) -> Iterator[FileRecord]:
        convert = self._create_converter()
        # An invalid line takes these from the record before it. At the start of the file, None
        # would delay the other records until the run's start time, and discard their partitions.
        timestamp = 0 if self.has_timestamps else None
        partition = (self._file_partition or 0) if self.has_partitions else None
        for number, row in self._rows:
            self.record_count += 1
            if type(row) is InvalidJson:
                yield FileRecord(number, None, row.data, timestamp, [], None, partition)
                continue
            try:
                record = convert(number, row)
            except ConfigError:
                raise
            except (ValueError, TypeError, RecursionError) as error:
                raise self.input_file.create_error(number, error) from error
            timestamp, partition = record.timestamp, record.partition
            yield record

    def _create_converter(self) -> Callable[[int, Any], FileRecord]:
        get_key, get_value, get_timestamp = (name and _create_getter(name) for name in self._fields)
        parse_envelope, has_fields = self._parse_envelope, any(self._fields)
        keys, values, options = self._key_encoder, self._value_encoder, self._options
        # A closed schema would reject the columns that only provide the key or the timestamp.
        excluded = {name for name in self._fields if name} - values.column_types.keys()
        excluded = excluded if values.is_closed and not get_value else set()

        def convert_value(number: int, row: Any) -> FileRecord:
            value = None if row is None else values.encode(row)
            return FileRecord(number, None, value, None, [], None, self._file_partition)

        def convert(number: int, row: Any) -> FileRecord:
            envelope = parse_envelope(row) if parse_envelope else Envelope(None, row)
            key, value, timestamp, headers, topic, partition, _ = envelope
            if has_fields and not (parse_envelope and value is None):
                is_serialized = parse_envelope and isinstance(value, bytes | PrintedText)
                content = parse_json(value) if is_serialized else value
                key = get_key(content) if get_key else key
                timestamp = get_timestamp(content) if get_timestamp else timestamp
                if get_value:
                    value = get_value(content)
                elif excluded and type(content) is dict:
                    value = {name: part for name, part in content.items() if name not in excluded}
            return FileRecord(
                number,
                _encode(keys, key, is_in_envelope=bool(parse_envelope)),
                _encode(values, value, is_in_envelope=bool(parse_envelope)),
                None
                if timestamp is msgspec.UNSET
                else parse_timestamp(timestamp, options.time_format, options.time_zone),
                envelopes.parse_headers(headers) if headers else [],
                topic if isinstance(topic, str) else None,
                self._file_partition if partition is None else _parse_partition(partition),
            )

        return convert if parse_envelope or has_fields else convert_value

    def _select_envelope_parser(self, first_row: Any) -> Callable[[Any], Envelope] | None:
        if type(first_row) is Envelope:
            return lambda envelope: envelope
        if self._options.rows == "records":
            return envelopes.detect_envelope(first_row) or envelopes.parse_record_envelope
        if self._options.rows is None and not any(self._fields):
            if parser := envelopes.detect_envelope(first_row):
                label = self.input_file.label
                log.info("%s: rows have a key and a value (if not: --rows values)", label)
            return parser
        return None

    def _read_rows(self, value_format: str | None, passes_invalid_json: bool) -> Rows:
        input_file, options = self.input_file, self._options
        extension, uses_decimals = input_file.extension, self._uses_decimals
        if options.format is None and extension in _UNSUPPORTED_EXTENSIONS:
            problem = f"cannot read {input_file.label}: save or unpack it as CSV or JSON Lines"
            raise CommandError(Exit.USAGE, problem)
        file_format = options.format or FORMAT_BY_EXTENSION.get(extension)
        if file_format in ("avro", "parquet"):
            from pystreams.cli.files.formats.avro_container import read_avro_rows

            rows = (read_avro_rows if file_format == "avro" else read_parquet_rows)(input_file)
            is_native = value_format in (None, "avro") or self._value_encoder.scalar_type
            return rows if is_native else _reject_non_finite(input_file, rows)
        max_length = MAX_ARRAY_LENGTH if file_format == "json" else MAX_LINE_LENGTH
        sample, lines = sample_lines(input_file, max_length)
        # Only a custom serde knows what a line of a text file means.
        is_custom_text = value_format is None and file_format == "text"
        takes_lines = value_format in ("text", "bytes") or is_custom_text
        match options.format or self._detect_format(sample, takes_lines):
            case "csv":
                return read_csv_rows(
                    input_file, lines, options, self._resolve_columns, uses_decimals=uses_decimals
                )
            case "console":
                return read_console_rows(input_file, lines, sample, options)
            case "text":
                if value_format is None:
                    self._value_encoder = FieldEncoder(str.encode)
                return read_text_rows(lines)
            case json_format:
                return read_json_rows(
                    input_file,
                    lines,
                    uses_decimals=uses_decimals,
                    may_be_array=json_format == "json",
                    passes_invalid_json=passes_invalid_json and value_format == "json",
                )

    def _detect_format(self, sample: list[str], takes_lines: bool) -> str:
        options = self._options
        if options.console_fields:
            return "console"
        is_record = False
        if takes_lines and sample and options.rows != "values":
            with suppress(ValueError, RecursionError):
                is_record = envelopes.detect_envelope(parse_json(sample[0])) is not None
        expects_text = takes_lines and not any(self._fields)
        return detect_text_format(
            self.input_file.extension, sample, expects_text=expects_text, is_record=is_record
        )

    def _resolve_columns(self, header: list[str]) -> tuple[list[str], dict[str, str]]:
        """Return a CSV header as the options and the schema spell it, and the columns' types."""
        keys, values, options = self._key_encoder, self._value_encoder, self._options
        key, value, timestamp = self._fields
        may_be_records = options.rows is None and not any(self._fields)
        lower_case = map(str.lower, header)
        if options.rows == "records" or (
            may_be_records and envelopes.has_record_fields(lower_case)
        ):
            names = match_column_names(header, envelopes.RECORD_FIELDS)
            key, value = "key", "value"
        else:
            known = {*filter(None, self._fields), *options.column, *values.column_types}
            names = match_column_names(header, known)
        types = {key: keys.scalar_type, value: values.scalar_type}
        if value is None:
            # As part of the value, the key's column keeps the type that JSON would give it.
            types = dict(values.column_types.items())
            if values.is_closed and key not in types:
                types[key] = keys.scalar_type
        if timestamp and options.time_format not in (None, *TIME_UNITS):
            types.setdefault(timestamp, "text")
        return names, {name: type_name for name, type_name in types.items() if name and type_name}


def _read_until_valid_row(rows: Rows) -> list[tuple[int, Any]]:
    head = []
    for number, row in itertools.islice(rows, _MAX_LEADING_ROWS):
        head.append((number, row))
        if type(row) is not InvalidJson:
            break
    return head


def _encode(encoder: FieldEncoder, content: Any, *, is_in_envelope: bool) -> bytes | None:
    if content is None or (is_in_envelope and type(content) is bytes):
        return content
    if type(content) is PrintedText:
        return encoder.encode_printed(str(content))
    return encoder.encode(content)


def _reject_non_finite(input_file: InputFile, rows: Rows) -> Rows:
    """Binary formats can hold NaN and infinity, which would become null on the way through JSON."""
    for number, row in rows:
        if found := find_non_finite(row):
            problem = f"{format_path(found[0])}JSON cannot represent {found[1]}"
            raise input_file.create_error(number, problem)
        yield number, row


def _parse_partition(value: object) -> int:
    if type(value) is int and value >= 0:
        return value
    text = str(normalize_integer(value))
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise ValueError(f"the partition {abbreviate(value)} is not a partition number")
    return int(text)


def _find_partition_in_name(path: str, first_offset: object) -> int | None:
    name = PurePath(path).name
    if match := _CONFLUENT_FILE_NAME.fullmatch(name):
        return int(match[1])
    match = _AIVEN_FILE_NAME.fullmatch(name)  # as does orders-2024-05, so the offset must agree
    return int(match[1]) if match and int(match[2]) == first_offset else None


def _create_getter(name: str) -> Callable[[Any], Any]:
    """A dot selects a nested field, unless a field has exactly that name."""

    def get_field(row: Any) -> Any:
        if isinstance(row, dict) and name in row:
            return row[name]
        for step in name.split("."):
            if not isinstance(row, dict):
                raise ValueError(f"there is no field {name!r}, only {abbreviate(row)}")
            if step not in row:
                fields = abbreviate(list(row))
                raise ValueError(f"there is no field {name!r}, only the fields {fields}")
            row = row[step]
        return row

    return get_field
