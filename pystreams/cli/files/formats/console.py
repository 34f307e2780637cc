"""The output of kafka-console-consumer with its print.* options, and key-tab-value dumps.

The labelled columns come first. Headers, key and value follow in that order, with no labels.
"""

import itertools
import logging
import re

import msgspec

from pystreams.cli.files.envelopes import Envelope, PrintedText
from pystreams.cli.files.formats.lines import is_console_notice
from pystreams.cli.files.input_file import InputFile, Rows, abbreviate
from pystreams.cli.files.options import ReadOptions

log = logging.getLogger("pystreams")

_NO_HEADERS, _NULL = "NO_HEADERS", "null"
_LABELS = (
    r"(?:CreateTime|LogAppendTime):(?P<timestamp>-?\d+)|NO_TIMESTAMP",
    r"Partition:(?P<partition>\d+)",
    r"Offset:(?P<offset>\d+)",
    r"(?:Delivery|Epoch):(?:\d+|NOT_PRESENT)",
    r"(?:Delivery|Epoch):(?:\d+|NOT_PRESENT)",
)
_has_label = re.compile(
    r"(CreateTime|LogAppendTime):-?\d|"
    r"(NO_TIMESTAMP|NO_HEADERS|(Partition|Offset|Delivery|Epoch):(\d+|NOT_PRESENT))\t"
).match
_may_be_headers = re.compile(r'NO_HEADERS$|[^:{\["]+:').match
_split_headers = re.compile(r',(?=[^,:"]+:)').split


def has_console_labels(line: str) -> bool:
    return bool(_has_label(line))


def read_console_rows(
    input_file: InputFile, lines: Rows, sample: list[str], options: ReadOptions
) -> Rows:
    """Yield an `Envelope` for each line. The columns are inferred from the `sample` lines."""
    delimiter = options.delimiter or "\t"
    labels = "".join(f"(?:(?:{label}){re.escape(delimiter)})?" for label in _LABELS)
    match_line = re.compile(f"{labels}(?P<rest>.*)").match
    lines = (entry for entry in lines if entry[1].strip("\n ") and not is_console_notice(entry[1]))
    first = next(lines, None)
    if first is None:
        return
    first_match = match_line(first[1])
    assert first_match is not None
    is_labelled = first_match.start("rest") > 0
    if not is_labelled and has_console_labels(first[1]) and delimiter not in first[1]:
        problem = f"the columns are not separated by {delimiter!r}: give --delimiter"
        raise input_file.create_error(first[0], problem)
    fields = options.console_fields
    if fields is None:
        matches = filter(None, map(match_line, sample))
        rows = [m["rest"].split(delimiter) for m in matches if m.start("rest") or not is_labelled]
        fields = _infer_fields(input_file, first[0], rows)
        log.info("%s: read as %s (if not: --console-fields)", input_file.label, fields)
    names = fields.split(",")
    for number, line in itertools.chain([first], lines):
        match = match_line(line)
        assert match is not None
        cells = match["rest"].split(delimiter, len(names) - 1)
        if len(cells) < len(names) or (is_labelled and not match.start("rest")):
            raise input_file.create_error(
                number,
                f"{abbreviate(line)} lacks columns of the first line ({fields}): a value with a "
                "line break cannot be read from this format, so export it with kcat -J",
            )
        columns = dict(zip(names, cells, strict=True))
        timestamp, partition, offset = match.group("timestamp", "partition", "offset")
        yield (
            number,
            Envelope(
                _parse_nullable(columns.get("key", _NULL)),
                _parse_nullable(columns["value"]),
                int(timestamp) if timestamp else msgspec.UNSET,
                _parse_headers(columns.get("headers", _NO_HEADERS)),
                None,
                partition and int(partition),
                offset and int(offset),
            ),
        )


def _infer_fields(input_file: InputFile, line_number: int, rows: list[list[str]]) -> str:
    # A value may contain the delimiter, so the shortest row has the number of columns.
    column_count = min(map(len, rows)) if len(rows[0]) == 1 else min(len(r) for r in rows if r[1:])
    if column_count == 1:
        return "value"
    if not all(_may_be_headers(row[0]) for row in rows if row[1:]):
        return "key,value"
    if column_count > 2:
        return "headers,key,value"
    if any(row[0] == _NO_HEADERS for row in rows):
        return "headers,value"
    raise input_file.create_error(
        line_number,
        f"{abbreviate(rows[0][0])} may be a key or a header: "
        "give --console-fields key,value or --console-fields headers,value",
    )


def _parse_nullable(text: str) -> PrintedText | None:
    return None if text == _NULL else PrintedText(text)


def _parse_headers(text: str) -> list[tuple[str, str | None]]:
    if text == _NO_HEADERS:
        return []
    parts = (header.partition(":") for header in _split_headers(text))
    return [(name, _parse_nullable(value)) for name, _, value in parts]
