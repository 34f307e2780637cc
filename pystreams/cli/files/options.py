"""The flags that configure file reading. Each can be given for one topic, as TOPIC=VALUE."""

import codecs
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import wraps
from typing import Any
from zoneinfo import ZoneInfo

import click

from pystreams.cli.logs import Command
from pystreams.names import is_legal

COLUMN_TYPES = ("text", "number", "boolean", "json")


@dataclass
class ReadOptions:
    format: str | None = None
    encoding: str = "utf-8-sig"
    rows: str | None = None
    key_field: str | None = None
    value_field: str | None = None
    timestamp_field: str | None = None
    time_format: str | None = None
    time_zone: tzinfo | None = None
    delimiter: str | None = None
    decimal: str | None = None
    console_fields: str | None = None
    header_line: int | None = None
    column: dict[str, str] = field(default_factory=dict)
    null: set[str] = field(default_factory=set)


def _create_choice_parser(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"use one of {' '.join(choices)}")
        return text

    return parse


def _parse_encoding(text: str) -> str:
    "".encode(text)  # refuses codecs that are not for text
    name = codecs.lookup(text).name
    return "utf-8-sig" if name == "utf-8" else name


def _parse_time_zone(text: str) -> tzinfo:
    return UTC if text.upper() == "UTC" else ZoneInfo(text)


def _parse_delimiter(text: str) -> str:
    if text in ("tab", r"\t"):
        return "\t"
    if not text or not set(text).isdisjoint('"\r\n'):
        raise ValueError("a delimiter cannot be empty, or contain a quote or a line break")
    return text


def _parse_column(text: str) -> dict[str, str]:
    name, _, column_type = text.rpartition(":")
    if not name or column_type not in COLUMN_TYPES:
        raise ValueError(f"write NAME:TYPE, with a type of {', '.join(COLUMN_TYPES)}")
    return {name: column_type}


_FORMATS = ("jsonl", "json", "csv", "text", "console", "avro", "parquet")
# By field of ReadOptions: how to parse it, its placeholder, and its help.
_OPTIONS: dict[str, tuple[Callable[[str], Any], str, str]] = {
    "format": (
        _create_choice_parser(*_FORMATS),
        "FORMAT",
        f"{', '.join(_FORMATS)}. [default: by extension]",
    ),
    "encoding": (_parse_encoding, "NAME", "[default: utf-8]"),
    "rows": (
        _create_choice_parser("values", "records"),
        "KIND",
        "values, or records with a key and a value. [default: by the first row]",
    ),
    "key_field": (str, "NAME", "The field or column that holds the key."),
    "value_field": (str, "NAME", "The one that holds the value. [default: the whole row]"),
    "timestamp_field": (str, "NAME", "The one that holds the time."),
    "time_format": (
        str,
        "FORMAT",
        "seconds, millis, micros, nanos, or a pattern such as %d/%m/%Y.",
    ),
    "time_zone": (_parse_time_zone, "ZONE", "Of times that name none, such as UTC or Europe/Oslo."),
    "delimiter": (_parse_delimiter, "CHAR", "CSV and console: the column separator."),
    "console_fields": (
        _create_choice_parser("value", "key,value", "headers,value", "headers,key,value"),
        "FIELDS",
        "console: the unlabelled columns, such as key,value.",
    ),
    "decimal": (_create_choice_parser(".", ","), "MARK", "CSV: the decimal mark."),
    "header_line": (int, "N", "CSV: the line that names the columns."),
    "column": (_parse_column, "NAME:TYPE", f"CSV: a column's type: {', '.join(COLUMN_TYPES)}."),
    "null": (lambda text: {text}, "TEXT", "CSV: a cell that means null, such as N/A."),
}


class FileOptions:
    def __init__(self, arguments: dict[str, tuple[str, ...]]) -> None:
        self._arguments = arguments

    @property
    def flags(self) -> list[str]:
        return [_to_flag(name) for name, texts in self._arguments.items() if texts]

    def resolve(self, topic: str, topics: Collection[str]) -> ReadOptions:
        """Return the options of `topic`: TOPIC=VALUE overrides a plain VALUE."""
        options = ReadOptions()
        for name, texts in self._arguments.items():
            scoped = sorted(map(split_topic, texts), key=lambda pair: pair[0] is not None)
            for scope, text in scoped:
                if scope is not None and scope not in topics:
                    problem = f"no file is read into topic {scope!r}"
                    raise click.BadParameter(problem, param_hint=_to_flag(name))
                if scope in (None, topic):
                    value, old = _parse_option(name, text), getattr(options, name)
                    setattr(options, name, old | value if isinstance(old, dict | set) else value)
        return options


def file_options(command: Command) -> Command:
    @wraps(command)
    def with_files(**options: Any) -> None:
        arguments = {name: options.pop(name) for name in _OPTIONS}
        command(file_options=FileOptions(arguments), **options)

    for name, (_, metavar, text) in reversed(_OPTIONS.items()):
        click.option(_to_flag(name), multiple=True, metavar=metavar, help=text)(with_files)
    return with_files


def split_topic(text: str) -> tuple[str | None, str]:
    topic, equals, rest = text.partition("=")
    return (topic, rest) if equals and is_legal(topic) else (None, text)


def _parse_option(name: str, text: str) -> Any:
    try:
        return _OPTIONS[name][0](text)
    except (ValueError, LookupError, OSError) as error:
        raise click.BadParameter(f"{text!r}: {error.args[0]}", param_hint=_to_flag(name)) from None


def _to_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
