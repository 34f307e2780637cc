"""From a spec to its typed store."""

from pystreams.state.accumulator_rows import (
    AccumulatorSerde,
    AlignedAccumulators,
    KeyedAccumulators,
    KeyValueAccumulators,
)
from pystreams.state.aligned_windows import AlignedWindowStore
from pystreams.state.entries import EntryStore
from pystreams.state.join_buffer import JoinBuffer
from pystreams.state.key_value import KeyValueStore
from pystreams.state.keyed_windows import KeyedWindowStore
from pystreams.state.panes import PaneStore
from pystreams.state.spec import StoreSpec
from pystreams.state.table_history import TABLE_HISTORY_PURPOSE, TableHistory
from pystreams.state.typed import StoreContext, TypedStore
from pystreams.state.versioned import VersionedStore

_STORE_CLASSES: dict[str, type[TypedStore]] = {
    "key_value": KeyValueStore,
    "versioned": VersionedStore,
    "window": KeyedWindowStore,
    "session": KeyedWindowStore,
    "join": JoinBuffer,
    "buffer": TypedStore,  # its operator defines the layout
}


def open_typed(spec: StoreSpec, store: EntryStore, context: StoreContext) -> TypedStore:
    if isinstance(spec.values, AccumulatorSerde):
        return _get_accumulator_class(spec, spec.values)(spec, store, context)
    if spec.purpose == TABLE_HISTORY_PURPOSE:
        return TableHistory(spec, store, context)
    store_class = AlignedWindowStore if spec.advance else _STORE_CLASSES[spec.kind]
    return store_class(spec, store, context)


def _get_accumulator_class(spec: StoreSpec, serde: AccumulatorSerde) -> type[TypedStore]:
    if spec.advance:
        return PaneStore if serde.has_panes else AlignedAccumulators
    return KeyValueAccumulators if spec.kind == "key_value" else KeyedAccumulators
