"""The metadata that is committed with each input offset."""

import hashlib
from functools import cache
from itertools import islice
from typing import NamedTuple

import msgspec

from pystreams.durations import NO_TIME
from pystreams.errors import UpgradeError

_PREFIX = "pystreams"
# Members of format 1 refuse format 2, and so never run on migrated state.
_FORMAT_1, _FORMAT = f"{_PREFIX}1:", f"{_PREFIX}2:"
_STORED_NAMES = {
    "max_timestamp": "h",
    "watermark": "bound",
    "is_flushed": "settled",
    "clocks": "c",
    "due_times": "d",
    "order_time": "o",
    "sink_order_times": "s",
    "processed_ranges": "p",
    "has_format_1_records": "f1",
    "sink_offset": "w",
    "refused_row_time": "r",
    "tables": "t",
    "backfill_end": "b",
    "backfill_tables": "bt",
    "mirror_cursors": "m",
    "changelogs": "l",
    "epoch_ends": "e",
}
_MAX_METADATA_LENGTH = 4096  # the default offset.metadata.max.bytes


class Barrier(NamedTuple):
    """A task has nothing left to do in this state of a run with `stop_at`."""

    run_id: str
    step_count: int  # of the end-of-input steps that it has run
    digest: str  # of the commits of all tasks


class ChangelogPosition(NamedTuple):
    """Where a commit appends to a changelog partition. Offsets and epochs are known only for
    records that have been written, so its own records are given by their count."""

    offset: int  # the store's checkpoint before the commit
    leader_epoch: int  # of the records before `offset`
    record_count: int


class OffsetMetadata(msgspec.Struct, omit_defaults=True, rename=_STORED_NAMES):
    """Stored as JSON after the format prefix. Format 1 has only the fields up to `clocks`."""

    max_timestamp: int = NO_TIME  # of the records processed from this partition
    watermark: int = NO_TIME  # of a repartition partition
    # If the input is in order, no later output that derives from it has an older timestamp.
    progress: int = NO_TIME
    is_flushed: bool = True  # no deferred work is left from the records processed so far
    clocks: dict[str, tuple[int, int]] = {}  # the task's (seen, time), by `get_clock_key`
    due_times: dict[str, int] = {}  # of the first timer of each clock that has one
    order_time: int | None = None  # as `progress`, for order times; None if it is the same
    sink_order_times: dict[str, int] = {}  # the task's, by `get_clock_key` of the sink's name
    processed_ranges: list[tuple[int, int, int]] = []  # see `ProcessedRanges`
    # Repartition records of format 1 have no order time, so they are processed in offset order.
    has_format_1_records: bool = False
    has_merged_clocks: bool = False  # `time` may be below `seen`, as keys came from other tasks
    barrier: Barrier | None = None
    sink_offset: int = 0  # after the last record that a `Sink` has written
    refused_row_time: int | None = None  # see runtime/task/reference_wait.py
    # See runtime/task/backfill.py. The tables that this partition feeds; None if that is unknown.
    tables: list[str] | None = None
    backfill_end: int = 0  # records below this offset go only to `backfill_tables`
    backfill_tables: list[str] = []
    mirror_cursors: dict[str, bytes] = {}  # the task's; see runtime/task/mirror_backfill.py
    # The task's, on one of its inputs; see runtime/restoration/changelog_positions.py
    changelogs: dict[str, ChangelogPosition] = {}
    epoch_ends: list[tuple[int, int]] = []  # see runtime/task/epoch_history.py

    @property
    def order_progress(self) -> int:
        return self.progress if self.order_time is None else self.order_time


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(OffsetMetadata).decode


def encode_metadata(metadata: OffsetMetadata) -> str:
    """Omit as many changelog positions as it takes to fit the brokers' limit."""
    text = _FORMAT + _encode(metadata).decode()
    if len(text) <= _MAX_METADATA_LENGTH or not metadata.changelogs:
        return text
    kept = dict(islice(metadata.changelogs.items(), len(metadata.changelogs) * 3 // 4))
    return encode_metadata(msgspec.structs.replace(metadata, changelogs=kept))


def decode_metadata(text: str) -> OffsetMetadata:
    """Raise `UpgradeError` for a newer format. Offsets set by Kafka's tools get the defaults."""
    if text.startswith(_FORMAT):
        return _decode(text[len(_FORMAT) :])
    if text.startswith(_FORMAT_1):
        return msgspec.structs.replace(_decode(text[len(_FORMAT_1) :]), has_format_1_records=True)
    if is_pystreams_metadata(text):
        raise UpgradeError("the group's offsets were committed by a newer pystreams: upgrade")
    return OffsetMetadata()


def is_pystreams_metadata(text: str) -> bool:
    return text.startswith(_PREFIX)


@cache
def get_clock_key(clock_name: str) -> str:
    """Return a short hash of the name, since brokers limit the metadata to 4 KiB."""
    return hashlib.blake2b(clock_name.encode(), digest_size=5).hexdigest()
