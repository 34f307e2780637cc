"""CSV: detects the delimiter and the header, and yields each row as a dict."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from operator import call

from pystreams.cli.exits import CommandError, Exit
from pystreams.cli.files.formats.csv_columns import ColumnConverters
from pystreams.cli.files.input_file import MAX_LINE_LENGTH, InputFile, Rows, abbreviate
from pystreams.cli.files.options import ReadOptions

log = logging.getLogger("pystreams")


# The delimiter and the columns' types are inferred from this many rows, or characters.
SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1000, MAX_LINE_LENGTH
_DELIMITERS = ",;\t|"
_is_total = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE).fullmatch
_DECLARATION = re.compile(r'"?sep=(.)"?\W*')


def read_csv_rows(
    input_file: InputFile,
    lines: Rows,
    options: ReadOptions,
    resolve_columns: Callable[[list[str]], tuple[list[str], Mapping[str, str]]],
    *,
    uses_decimals: bool,
) -> Rows:
    """`resolve_columns` maps the header to field names, and to the types in the topic's schema."""
    csv.field_size_limit(MAX_LINE_LENGTH)
    if len(options.delimiter or ",") != 1:
        raise CommandError(Exit.USAGE, "--delimiter must be one character for CSV, or tab")
    if options.header_line:
        first_line = options.header_line
        lines = itertools.dropwhile(lambda entry: entry[0] < first_line, lines)
    head = _take_sample(lines, len)
    delimiter = options.delimiter
    if head and (declaration := _DECLARATION.fullmatch(head[0][1])):
        delimiter, head = delimiter or declaration[1], head[1:]
    for number, line in head:
        if "\0" in line:
            raise input_file.create_error(
                number, "this is not text: save it as CSV, or give --encoding"
            )
    delimiter = delimiter or _find_delimiter(input_file, head)
    rows = _split_rows(input_file, itertools.chain(head, lines), delimiter)
    sample = _take_sample(rows, lambda cells: sum(map(len, cells)))
    if not sample:
        return
    title_count = 0 if options.header_line else _count_titles([cells for _, cells in sample])
    header_line, header = sample[title_count]
    if title_count:
        log.info(
            "%s: taken as the header; what is above it is skipped",
            input_file.format_location(header_line),
        )
    del sample[: title_count + 1]
    names = _get_column_names(
        input_file, header_line, header, is_explicit=bool(options.header_line)
    )
    width = len(names)
    try:
        fields, schema_types = resolve_columns(names)
    except ValueError as error:
        raise input_file.create_error(header_line, error) from None

    def validate_rows(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
        for number, cells in rows:
            if len(cells) != width:
                if len(cells) < width or any(cells[width:]):
                    raise input_file.create_error(
                        number,
                        f"it has {len(cells)} cells, but the header on line {header_line} has "
                        f"{width}: correct or remove the row, or give --delimiter or --header-line",
                    )
                del cells[width:]
            if cells != names:  # concatenated files repeat the header
                yield number, cells

    sample = list(validate_rows(sample))
    columns = ColumnConverters(
        input_file, options, delimiter, fields, sample, schema_types, uses_decimals=uses_decimals
    )
    keys = [name or f"column{index}" for index, name in enumerate(fields, 1)]
    converters = columns.converters
    for number, cells in itertools.chain(sample, validate_rows(rows)):
        try:
            yield number, dict(zip(keys, map(call, converters, cells, strict=False)))  # noqa: B905
        except ValueError as error:
            raise input_file.create_error(number, error) from None
    if sample and _is_total(next(filter(None, cells))):
        log.warning(
            "%s: this looks like a total, but was read as a record",
            input_file.format_location(number),
        )


def match_column_names(header: list[str], field_names: Collection[str]) -> list[str]:
    """Rename each column that differs from a field name only in letter case or word separators."""
    renamed = list(header)
    normalized = list(map(_normalize_name, header))
    for field_name in sorted(set(field_names) - set(header)):
        expected = _normalize_name(field_name)
        indexes = [
            index
            for index, name in enumerate(normalized)
            if name == expected and renamed[index] not in field_names
        ]
        if len(indexes) > 1:
            candidates = " and ".join(abbreviate(header[index]) for index in indexes)
            raise ValueError(f"columns {candidates} both match {field_name!r}: rename one")
        if indexes:
            renamed[indexes[0]] = field_name
    return renamed


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _take_sample[S: Sized](
    entries: Iterator[tuple[int, S]], get_size: Callable[[S], int]
) -> list[tuple[int, S]]:
    sample, size = [], 0
    for entry in itertools.islice(entries, SAMPLE_ROWS):
        sample.append(entry)
        size += get_size(entry[1]) + len(entry[1])
        if size > _SAMPLE_CHARACTERS:
            break
    return sample


def _split_rows(
    input_file: InputFile, lines: Iterable[tuple[int, str]], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield each non-empty row with the number of its first line."""
    start = size = 0

    def get_lines() -> Iterator[str]:
        nonlocal start, size
        for number, line in lines:
            start, size = start or number, size + len(line)
            if size > MAX_LINE_LENGTH:
                problem = f"the row is longer than {MAX_LINE_LENGTH:,} characters: is a quote open?"
                raise input_file.create_error(start, problem)
            yield line

    try:
        for row in csv.reader(get_lines(), delimiter=delimiter, skipinitialspace=True, strict=True):
            cells = list(map(str.strip, row))
            if any(cells):
                yield start, cells
            start = size = 0
    except csv.Error as error:
        problem = f'a quote is not closed at the end of its cell ({error}): inside one, write ""'
        raise input_file.create_error(start, problem) from None


def _find_delimiter(input_file: InputFile, head: list[tuple[int, str]]) -> str:
    """Return the delimiter that splits the most rows into the same number of cells."""
    scores = {}
    for delimiter in _DELIMITERS:
        widths: list[int] = []
        with suppress(csv.Error):
            rows = csv.reader(
                (line for _, line in head), delimiter=delimiter, skipinitialspace=True
            )
            widths.extend(len(row) for row in rows if "".join(row).strip())
        if split := [width for width in widths if width > 1]:
            scores[delimiter] = widths.count(_get_most_common(split)) * (
                3 * len(split) > len(widths)
            )
    best_score = max(scores.values(), default=0)
    candidates = [delimiter for delimiter, count in scores.items() if count == best_score > 0]
    if len(candidates) > 1:
        choices = " or ".join(map(repr, candidates))
        raise input_file.create_error(
            head[0][0], f"{choices} may separate the cells: give --delimiter"
        )
    return candidates[0] if candidates else ","


def _count_titles(rows: list[list[str]]) -> int:
    """A title is a row above the header that fills no more than half of the table's width."""
    width = _get_most_common(list(map(_get_width, rows)))
    is_title = (2 * sum(map(bool, row)) <= width or row[0].startswith("# ") for row in rows)
    return next((index for index, title in enumerate(is_title) if not title), 0)


def _get_column_names(
    input_file: InputFile, line: int, header: list[str], *, is_explicit: bool
) -> list[str]:
    names = header[: _get_width(header)]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise input_file.create_error(
                line, f"two columns are named {abbreviate(name)}: rename one"
            )
        if not is_explicit and re.fullmatch(r"-?\d[\d.,:/TZ +-]*", name):
            raise input_file.create_error(
                line,
                f"{abbreviate(name)} looks like data, not a column's name: add a header, or say "
                "where it is with --header-line. For key-tab-value lines, give --format console",
            )
    return names


def _get_width(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell)


def _get_most_common(widths: list[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))
