"""Text, JSON Lines and JSON arrays."""

import itertools
import re
from typing import NamedTuple

import msgspec

from pystreams.cli.exits import CommandError
from pystreams.cli.files.encoders.base import parse_fraction
from pystreams.cli.files.input_file import MAX_LINE_LENGTH, InputFile, Rows, abbreviate

# An array has to be parsed whole.
MAX_ARRAY_LENGTH = 4 * MAX_LINE_LENGTH
_SAMPLE_LINES = 100
_JSON_LINES_HINT = "write one value on each line, as `jq -c '.[]'` does for an array"
# What kafka-console-consumer prints around its records, the first of these to standard output.
is_console_notice = re.compile(
    r"Option --[\w.-]+ is deprecated and will be removed in a future version\. Use --"
    r"|The consumer rebalance protocol \(KIP-848\) is production-ready!"
    r"|Processed a total of \d+ messages$"
).match


class InvalidJson(NamedTuple):
    """A line that is written to its topic unchanged, for the app's error policy to handle."""

    data: bytes


def sample_lines(input_file: InputFile, max_length: int) -> tuple[list[str], Rows]:
    """Return the first non-empty lines, and all lines from there on. Only one line of a pipe is
    sampled, because the next may never arrive."""
    lines = itertools.dropwhile(
        lambda entry: _is_ignored(entry[1]), input_file.read_lines(max_length)
    )
    head: list[tuple[int, str]] = []
    size, error = 0, None
    try:
        for entry in itertools.islice(lines, 1 if input_file.is_pipe else _SAMPLE_LINES):
            head.append(entry)
            if (size := size + len(entry[1])) > MAX_LINE_LENGTH:
                break
    except CommandError as caught:  # raised after the lines before it
        error = caught

    def iterate_lines() -> Rows:
        yield from head
        if error:
            raise error
        yield from lines

    return [line for _, line in head if not _is_ignored(line)], iterate_lines()


def _is_ignored(line: str) -> bool:
    return line.isspace() or bool(is_console_notice(line))


def read_text_rows(lines: Rows) -> Rows:
    for number, line in lines:
        if not line.isspace():
            yield number, line.removesuffix("\n")


def read_json_rows(
    input_file: InputFile,
    lines: Rows,
    *,
    uses_decimals: bool,
    may_be_array: bool,
    passes_invalid_json: bool,
) -> Rows:
    """With `passes_invalid_json`, an invalid line yields `InvalidJson` instead of raising."""
    decode = msgspec.json.Decoder(float_hook=parse_fraction if uses_decimals else None).decode
    first = next(lines, None)
    if first is None:
        return
    lines = itertools.chain([first], lines)
    if may_be_array and first[1].lstrip().startswith("["):
        text = _join_lines(input_file, lines)
        try:
            items = decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            line_count = text.encode()[: _get_error_position(error)].count(b"\n")
            raise input_file.create_error(first[0] + line_count, _describe_error(error)) from None
        input_file.unit = "item"
        yield from enumerate(items, 1)
        return
    for number, line in lines:
        try:
            yield number, decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            if _is_ignored(line):
                continue
            if not passes_invalid_json:
                remedy = _JSON_LINES_HINT if number == first[0] else "correct or remove it"
                problem = f"{abbreviate(line.strip())} is {_describe_error(error)}: {remedy}"
                raise input_file.create_error(number, problem) from None
            yield number, InvalidJson(line.removesuffix("\n").encode())


def _join_lines(input_file: InputFile, lines: Rows) -> str:
    parts, size = [], 0
    for number, line in lines:
        parts.append(line)
        size += len(line)
        if size > MAX_ARRAY_LENGTH:
            problem = (
                f"the array is longer than {MAX_ARRAY_LENGTH:,} characters: {_JSON_LINES_HINT}"
            )
            raise input_file.create_error(number, problem)
    return "".join(parts)


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')})"


def _get_error_position(error: Exception) -> int | None:
    position = str(error).rpartition("(byte ")[2].removesuffix(")")
    return int(position) if position.isdigit() else None
