"""What all typed stores share."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from pystreams.durations import END_OF_TIME
from pystreams.serdes.base import get_codec
from pystreams.serdes.binding import is_same_serde
from pystreams.state.clock import Clock
from pystreams.state.entries import ByteEntries, Entries, EntryFormat, EntryStore
from pystreams.state.keys import bind_key_encoder
from pystreams.state.layout import METADATA
from pystreams.state.rows import StoredRow, create_row_format
from pystreams.state.spec import DEFAULT_KEY_SERDE, StoreSpec
from pystreams.state.undo import UndoLog
from pystreams.state.values import ValueCodec, raise_as_state_error

# A decoded value and its timestamp.
type Row = tuple[Any, int]
LATEST = END_OF_TIME


def check_timestamp(timestamp: object, parameter: str) -> None:
    """Indexes are encoded at the commit, where an error could no longer reject the record."""
    if type(timestamp) is not int or not 0 <= timestamp <= END_OF_TIME:
        raise ValueError(
            f"{parameter} must be an int of epoch milliseconds from 0 to 2**62, not {timestamp!r}"
        )


class StoreContext(NamedTuple):
    """What a typed store needs from the task, or query, that uses it."""

    topic: str  # the name that serdes are given
    undo: UndoLog
    clock: Clock  # the highest time written
    wall_clock: Callable[[], int]
    record_time: Callable[[], int]  # the timestamp of a processor's current record
    has_processor: bool = False  # which may scan the store for each record


class TypedStore:
    """Users pass keys. Operators encode a key once, and pass it as `raw_key`."""

    def __init__(self, spec: StoreSpec, store: EntryStore, context: StoreContext) -> None:
        self.name = spec.name
        self.spec = spec
        self.entry_store = store
        self.clock = context.clock
        self.retention = spec.retention or 0
        self.encode_key = bind_key_encoder(spec.keys, context.topic)
        self.decode_key = get_codec(spec.keys, context.topic, is_key=True, target="store").decode
        if not is_same_serde(spec.keys, DEFAULT_KEY_SERDE):
            self.decode_key = raise_as_state_error(self.decode_key, spec.keys, context.topic)
        self.values = ValueCodec(spec.values, context.topic)
        self._context = context

    @cached_property
    def metadata(self) -> ByteEntries:
        """Not for a key-value store, whose rows have no prefix."""
        return ByteEntries(self.entry_store, METADATA)

    def get_current_entries(self) -> Iterable[Entries[Any]]:
        """Return the entries in which the next records' keys are likely to be looked up."""
        return ()

    def expire(self) -> bool:
        """Delete some of what has expired. Return True if more is left."""
        return False

    def _create_row_format(self) -> EntryFormat[StoredRow]:
        return create_row_format(self.values)

    def _encode_user_key(self, key: Any) -> bytes:
        if key is None:
            raise ValueError(f"store {self.name!r} has no null keys: skip records without a key")
        return self.encode_key(key)
