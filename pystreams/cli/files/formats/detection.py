"""Selects the format of a text file from its extension and its first lines."""

import msgspec

from pystreams.cli.files.formats.console import has_console_labels

FORMAT_BY_EXTENSION = {
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".txt", ".log", ".md"], "text"),
    ".json": "json",
    ".avro": "avro",
    ".parquet": "parquet",
}


def detect_text_format(
    extension: str, sample: list[str], *, expects_text: bool, is_record: bool
) -> str:
    """`sample` has the first non-empty lines. `expects_text`: a whole line is a valid value of
    the topic. `is_record`: the first line is a record in JSON."""
    declared = FORMAT_BY_EXTENSION.get(extension)
    default = declared or ("text" if expects_text else "jsonl")
    if not sample:
        return default
    if has_console_labels(sample[0]):
        return "console"
    if default == "csv":
        return "console" if _is_key_value_dump(sample[0], may_be_header=True) else "csv"
    if default == "text" and (is_record or (not expects_text and _is_json_lines(sample))):
        return "jsonl"
    if not expects_text and _is_key_value_dump(sample[0], may_be_header=False):
        is_prose = default == "text" and not _is_json_lines([_get_last_cell(s) for s in sample])
        return "text" if is_prose else "console"
    return default


def _is_json_lines(sample: list[str]) -> bool:
    """After a first line that is an object, an invalid line is an error, not text."""
    return _is_json(sample[0]) and (sample[0].lstrip()[0] == "{" or all(map(_is_json, sample)))


def _is_key_value_dump(line: str, *, may_be_header: bool) -> bool:
    value = _get_last_cell(line)
    if not 1 <= line.count("\t") <= 2 or _is_json(line) or not _is_json(value):
        return False
    if not may_be_header:
        return True
    # A header may have a numeric name, or quote all of its names.
    is_string = value.startswith('"') and line.count("\t") == 1 and not line.startswith('"')
    return is_string or value.startswith(("{", "[")) or value.strip() in ("null", "true", "false")


def _get_last_cell(line: str) -> str:
    return line.rpartition("\t")[2]


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True
