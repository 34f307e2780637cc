"""Fitting the rows of one schema into the columns of another, where no value changes."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from pystreams.sinks.parquet.columns import NO_DEFAULT, Column, TableSchema

Converter = Callable[[Any], Any]

_WIDENINGS: dict[tuple[pa.DataType, pa.DataType], Converter | None] = {
    (pa.int32(), pa.int64()): None,
    (pa.int32(), pa.float64()): float,
    (pa.float32(), pa.float64()): None,
}


class Projection:
    """Raises nothing. Its other attributes are valid only if `is_possible` is True."""

    def __init__(self, written: TableSchema, target: TableSchema) -> None:
        self.is_possible = target.schema.find_named_branch(written.schema.name) is not None
        self.filled: list[str] = []  # columns that the rows lack
        self.dropped: list[str] = []  # columns that the target lacks
        self.convert = self._project_column(
            written.root, target.root, ""
        )  # None if rows fit as they are

    def _project_column(self, written: Column, target: Column, path: str) -> Converter | None:
        written_type, target_type = written.type, target.type
        self.is_possible &= target.nullable or not written.nullable
        if (
            written.parts
            and written_type.id == target_type.id
            and written.is_union == target.is_union
        ):
            if pa.types.is_struct(written_type):
                convert = self._project_struct(written, target, path)
            else:
                convert = _map_elements(
                    self._project_column(written.parts[0], target.parts[0], path), written_type
                )
        else:
            convert = _WIDENINGS.get((written_type, target_type))
            self.is_possible &= not written.parts and _can_represent(target_type, written_type)
        if convert is None or not written.nullable:
            return convert
        return lambda value: None if value is None else convert(value)

    def _project_struct(self, written: Column, target: Column, path: str) -> Converter | None:
        unmatched = {each.name: each for each in written.parts}
        found = {each.name: unmatched.pop(each.name, None) for each in target.parts}
        defaults: dict[str, Any] = {}
        steps: list[tuple[str, str, Converter | None]] = []
        for column in target.parts:
            aliased = (unmatched.pop(alias) for alias in column.aliases if alias in unmatched)
            if source := found[column.name] or next(aliased, None):
                convert = self._project_column(source, column, f"{path}{column.name}.")
                if convert or source.name != column.name:
                    steps.append((column.name, source.name, convert))
            elif not target.is_union:
                self.filled.append(path + column.name)
                default = column.default()
                self.is_possible &= default is not NO_DEFAULT
                if default is not None:  # Arrow takes an absent member for null
                    defaults[column.name] = default
        self.is_possible &= not (unmatched and target.is_union)
        self.dropped += [path + name for name in unmatched]

        def convert_row(row: dict[str, Any]) -> dict[str, Any]:
            for name, old_name, convert in steps:
                value = row.get(old_name)
                row[name] = convert(value) if convert else value
            row.update(defaults)
            return row

        return convert_row if steps or defaults else None


def _can_represent(target: pa.DataType, written: pa.DataType) -> bool:
    if pa.types.is_decimal(target) and pa.types.is_decimal(written):
        return bool(target.scale == written.scale and target.precision >= written.precision)
    return written in (target, pa.null()) or (written, target) in _WIDENINGS


def _map_elements(convert: Converter | None, container: pa.DataType) -> Converter | None:
    if convert is None:
        return None
    if pa.types.is_map(container):
        return lambda entries: {key: convert(value) for key, value in entries.items()}
    return lambda items: [convert(item) for item in items]
