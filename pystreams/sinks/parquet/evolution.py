"""Which schema's files each row goes into. A task's schemas are numbered as they appear."""

import json
from functools import lru_cache

import msgspec

from pystreams.serdes.avro.schema import parse_schema
from pystreams.sinks.parquet.columns import TableSchema
from pystreams.sinks.parquet.options import Compatibility
from pystreams.sinks.parquet.projection import Projection
from pystreams.state.entries import ByteEntries
from pystreams.state.layout import get_prefix_end, scan
from pystreams.state.undo import UndoableValue, UndoLog

_SCHEMA = b"s"  # and its number: its JSON
_FILE_SCHEMAS = b"l"  # the numbers of the schemas that new files may have


@lru_cache(maxsize=1024)
def parse_table_schema(text: str) -> TableSchema:
    return TableSchema(parse_schema(json.loads(text)))


class SchemaEvolution:
    def __init__(self, store: ByteEntries, undo: UndoLog, compatibility: Compatibility) -> None:
        self._store, self._compatibility = store, compatibility
        stored = scan(store, _SCHEMA, get_prefix_end(_SCHEMA))
        self._texts = UndoableValue(undo, tuple(text.decode() for _, text in stored))
        file_schemas = msgspec.json.decode(store.get(_FILE_SCHEMAS) or b"[]", type=tuple[int, ...])
        self._file_schemas = UndoableValue(undo, file_schemas)

    def get_text(self, number: int) -> str:
        return self._texts.value[number]

    def get_table(self, number: int) -> TableSchema:
        return parse_table_schema(self.get_text(number))

    def register_schema(self, text: str) -> int:
        texts = self._texts.value
        if text not in texts:
            self._store.put(_SCHEMA + len(texts).to_bytes(4), text.encode())
            self._texts.set((*texts, text))
        return self._texts.value.index(text)

    def select_file_schema(self, number: int) -> tuple[int, list[int]]:
        """Return the file schema for rows of this schema, and the file schemas that it replaces."""
        file_schemas = self._file_schemas.value
        for matches in (self._is_same, self._is_projectable):
            for file_schema in file_schemas:
                if matches(number, file_schema):
                    return file_schema, []
        replaced = [
            file_schema for file_schema in file_schemas if self._is_projectable(file_schema, number)
        ]
        self._file_schemas.set(
            (number, *(file_schema for file_schema in file_schemas if file_schema not in replaced))
        )
        self._store.put(_FILE_SCHEMAS, msgspec.json.encode(self._file_schemas.value))
        return number, replaced

    def _is_same(self, number: int, file_schema: int) -> bool:
        written, target = self.get_table(number), self.get_table(file_schema)
        projections = Projection(written, target), Projection(target, written)
        return all(each.is_possible and not each.dropped for each in projections)

    def _is_projectable(self, number: int, file_schema: int) -> bool:
        projection = Projection(self.get_table(number), self.get_table(file_schema))
        if self._compatibility == "NONE" or not projection.is_possible:
            return False
        return not (projection.filled if self._compatibility == "FORWARD" else projection.dropped)
