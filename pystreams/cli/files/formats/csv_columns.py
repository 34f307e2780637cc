"""Infers one type for each CSV column, and converts its cells to that type."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.files.encoders.base import parse_fraction
from pystreams.cli.files.input_file import InputFile, abbreviate
from pystreams.cli.files.options import ReadOptions

Converter = Callable[[str], Any]

_BOOLEANS = {"true": True, "false": False}
# Ignored by type inference. Only --null makes them null: NA is also Namibia.
_MISSING_VALUE_MARKERS = {"-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"}
_MINUS = "\N{MINUS SIGN}"
_GROUP_SEPARATORS = "'\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _compile_number_pattern(decimal: str, group_separator: str) -> re.Pattern[str]:
    integer_part = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group_separator}{_GROUP_SEPARATORS}]\d{{3}})+"
    return re.compile(
        rf"[-+{_MINUS}]?(?:(?:{integer_part})(?:[{decimal}]\d+)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?",
        re.ASCII,
    )


_NUMBERS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans(_MINUS, "-", f",{_GROUP_SEPARATORS}"),
    ",": str.maketrans(f"{_MINUS},", "-.", f".{_GROUP_SEPARATORS}"),
}
_is_plain = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", re.ASCII).fullmatch
# In 1,234 or 1.234 the separator may be a group separator or the decimal mark.
_has_ambiguous_separator = re.compile(rf"[-+{_MINUS}]?[1-9]\d{{0,2}}[.,]\d{{3}}").fullmatch
# Zip codes, account numbers and telephone numbers.
_is_identifier = re.compile(r"0\d+|\+\d{7,}").fullmatch
# A number with a currency, a percent sign or an unknown grouping.
_is_formatted_number = re.compile(
    rf"[-+({_MINUS}]?(?:[$€£¥]\s?)?-?"
    rf"(?:\d+|\d{{1,3}}(?:[., {_GROUP_SEPARATORS}]\d{{2,3}})*[., {_GROUP_SEPARATORS}]\d{{3}})"
    r"(?:[.,]\d+)?(?:\s?[$€£¥%])?[-)]?"
).fullmatch


class ColumnConverters:
    """A type comes from `--column`, else from the schema, else from the sample. An empty cell is
    null. Converters raise `ValueError`."""

    def __init__(
        self,
        input_file: InputFile,
        options: ReadOptions,
        delimiter: str,
        names: list[str],
        sample: list[tuple[int, list[str]]],
        schema_types: Mapping[str, str],
        *,
        uses_decimals: bool,
    ) -> None:
        for name in options.column.keys() - set(names):
            problem = f"{input_file.label} has no column {name!r}: it has {abbreviate(names)}"
            raise CommandError(Exit.USAGE, problem)
        self._nulls = {"", *options.null}
        self._fraction = parse_fraction if uses_decimals else float
        explicit_types = {**schema_types, **options.column}
        cells = [
            [row[i] for _, row in sample if row[i] not in self._nulls] for i in range(len(names))
        ]
        types = [
            explicit_types.get(name) or _infer_type(column_cells)
            for name, column_cells in zip(names, cells, strict=True)
        ]
        numbers = [
            c
            for column_cells, column_type in zip(cells, types, strict=True)
            if column_type == "number"
            for c in column_cells
        ]
        # Between commas, "1,5" is as likely a list as a number.
        observed_marks = _find_decimal_marks(numbers) - {delimiter}
        self._decimal = options.decimal or (
            observed_marks.pop() if len(observed_marks) == 1 else None
        )
        self._expects_comma = delimiter == ";"
        self.converters = list(map(self._create_converter, names, types, strict=False))

    def _create_converter(self, name: str, column_type: str | None) -> Converter:
        nulls = self._nulls
        match column_type:
            case "text":
                return lambda cell: None if cell in nulls else cell
            case "required text":
                return str
            case "number":
                return self._create_number_converter(name)
            case "boolean":
                return lambda cell: None if cell in nulls else _parse_boolean(name, cell)
            case "json":
                decode = msgspec.json.Decoder(float_hook=self._fraction).decode
                return lambda cell: None if cell in nulls else _parse_json(decode, name, cell)
        converter: Converter | None = None

        def infer_and_convert(cell: str) -> Any:
            nonlocal converter
            if cell in nulls:
                return None
            converter = converter or self._create_converter(name, _infer_type([cell]))
            return converter(cell)

        return infer_and_convert

    def _create_number_converter(self, name: str) -> Converter:
        nulls, decimal, fraction = self._nulls, self._decimal, self._fraction
        accepts_point = decimal == "." or (decimal is None and not self._expects_comma)

        def convert(cell: str) -> Any:
            if cell in nulls:
                return None
            if cell.isdigit() and cell.isascii() and cell[0] != "0":
                return int(cell)
            if not (_is_plain(cell) and (accepts_point or "." not in cell)):
                cell = _normalize_number(name, cell, decimal)
            if "." not in cell and "e" not in cell.lower():
                return int(cell)
            if math.isinf(number := fraction(cell)):
                raise ValueError(_describe_mismatch(name, cell, "a number that JSON can hold"))
            return number

        return convert


def _infer_type(cells: list[str]) -> str | None:
    """If half of the cells are numbers the column is numeric, so that the others raise an error
    instead of turning the whole column into text."""
    if not cells:
        return None
    if any(map(_is_identifier, cells)):
        return "text"
    cells = [cell for cell in cells if cell.lower() not in _MISSING_VALUE_MARKERS] or cells
    type_counts = Counter(map(_classify_cell, cells))
    return next(
        (
            column_type
            for column_type in ("number", "boolean")
            if 2 * type_counts[column_type] >= len(cells)
        ),
        "text",
    )


def _classify_cell(cell: str) -> str:
    if len(cell) > 100:
        return "text"
    if _NUMBERS["."].fullmatch(cell) or _NUMBERS[","].fullmatch(cell) or _is_formatted_number(cell):
        return "number"
    return "boolean" if cell.lower() in _BOOLEANS else "text"


def _find_decimal_marks(cells: list[str]) -> set[str]:
    return {
        mark
        for cell in cells
        for mark, pattern in _NUMBERS.items()
        if mark in cell and pattern.fullmatch(cell) and not _has_ambiguous_separator(cell)
    }


def _normalize_number(name: str, cell: str, decimal: str | None) -> str:
    marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
    if not marks or _is_identifier(cell):
        raise ValueError(_describe_mismatch(name, cell, "a plain number"))
    mark = decimal or "."
    if mark not in marks or (decimal is None and _has_ambiguous_separator(cell)):
        raise ValueError(
            f"column {abbreviate(name)} has {abbreviate(cell)}, whose decimal mark is ambiguous: "
            f"give --decimal . or --decimal , (or --column {abbreviate(f'{name}:text')})"
        )
    return cell.translate(_TO_PLAIN[mark]).removeprefix("+")


def _parse_boolean(name: str, cell: str) -> bool:
    value = _BOOLEANS.get(cell.lower())
    if value is None:
        raise ValueError(_describe_mismatch(name, cell, "true or false"))
    return value


def _parse_json(decode: Converter, name: str, cell: str) -> Any:
    try:
        return decode(cell)
    except msgspec.DecodeError, RecursionError:
        raise ValueError(_describe_mismatch(name, cell, "JSON")) from None


def _describe_mismatch(name: str, cell: str, expected: str) -> str:
    return (
        f"column {abbreviate(name)} has {abbreviate(cell)}, which is not {expected}: correct it, "
        f"keep the column as text with --column {abbreviate(f'{name}:text')}, "
        f"or give --null {abbreviate(cell)}"
    )
