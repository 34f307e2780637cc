"""Decides whether a record that a processor forwards fails alone, or with the processor's input.

Rejecting the input rolls the store back. If the record that failed came from the store, it would
then fail again for every later input. So under a skip or dead-letter policy, each call's store
accesses are tracked, and such a record is rejected by itself.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from pystreams.operators.base import Forward, TaskContext, is_record_error
from pystreams.operators.copying import copy_value
from pystreams.record import Record

# Bounds on the search for a forwarded value among the values that the call has read or written.
_MAX_TRACKED_VALUES = 8
_MAX_COMPARISONS = 256
_SCAN_METHODS = ("all", "range", "prefix", "fetch")


@dataclass(slots=True)
class _CallState:
    """What one call of `process` has done so far."""

    input_value: Any
    read_values: deque[Any] = field(default_factory=partial(deque, maxlen=_MAX_TRACKED_VALUES))
    written_values: deque[Any] = field(default_factory=partial(deque, maxlen=_MAX_TRACKED_VALUES))
    has_read_collection: bool = False  # it has scanned a store, or read a list from one
    has_removed: bool = False  # it has deleted or emptied an entry
    has_forwarded_other: bool = False  # a value other than its input's
    has_forwarded_stored: bool = False
    failures: list[tuple[Record[Any, Any], Exception]] = field(default_factory=list)

    def is_stored(self, value: Any) -> bool:
        """Return True if `value` is, or is part of, an entry that was stored before this call."""
        if value is self.input_value or any(_is_equal(value, each) for each in self.written_values):
            return False
        return any(_is_equal(value, part) for part in _walk(self.read_values))


class ForwardIsolator:
    """Runs the calls and the forwards of one processor."""

    def __init__(self, task: TaskContext, operator: str) -> None:
        self._task, self._operator = task, operator
        self.call: _CallState | None = None  # None outside `process`

    def track_store(self, store: Any) -> Any:
        return _TrackedStore(store, self)

    def run_process(self, process: Callable[[Any], object], record: Record[Any, Any]) -> None:
        call = self.call = _CallState(record.value)
        try:
            process(record)
        finally:
            self.call = None
        is_flush = call.has_forwarded_stored or (call.has_removed and call.has_forwarded_other)
        for forwarded, error in call.failures:
            if not is_flush:
                raise error
            if forwarded.value is call.input_value:
                self._task.resume(self._operator, self._task.get_origin(), partial(_raise, error))
            else:
                self._task.isolate(self._operator, _serialize(forwarded), partial(_raise, error))

    def forward(self, child: Forward, record: Record[Any, Any]) -> None:
        """Outside `process` there is no input to reject, so every record is isolated."""
        call, task = self.call, self._task
        key, value = copy_value(record.key), copy_value(record.value)
        action = partial(child, key, value, record.timestamp, record.headers)
        if call and not call.read_values:
            action()
        elif call is None or call.is_stored(record.value):
            if call:
                call.has_forwarded_stored = True
            task.emit_each(self._operator, [record], lambda *_: action(), [], _serialize)
        else:
            # It may derive from a stored entry. A delete, which usually comes later, shows that.
            is_input = record.value is call.input_value
            call.has_forwarded_other |= not is_input
            is_emission = not is_input and (call.has_read_collection or call.has_removed)
            try:
                task.run_atomically(action, partial(_serialize, record) if is_emission else None)
            except Exception as error:
                if not is_record_error(error):
                    raise
                call.failures.append((_take_snapshot(record, call), error))


class _TrackedStore:
    """A store that reports reads and removals to the processor's current call."""

    def __init__(self, store: Any, isolator: ForwardIsolator) -> None:
        self._store, self._isolator = store, isolator

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._store, name)
        return partial(self._scan, attribute) if name in _SCAN_METHODS else attribute

    def get(self, *arguments: Any, **options: Any) -> Any:
        value = self._store.get(*arguments, **options)
        if value is not None and (call := self._isolator.call):
            call.read_values.append(value)
            parts = value.values() if isinstance(value, dict) else [value]
            call.has_read_collection |= any(
                type(p) is list for p in islice(parts, _MAX_COMPARISONS)
            )
        return value

    def put(self, *arguments: Any, **options: Any) -> Any:
        result = self._store.put(*arguments, **options)
        if call := self._isolator.call:
            value = options["value"] if "value" in options else arguments[1]
            call.written_values.append(value)
            call.has_removed |= value is None or (isinstance(value, list | dict) and not value)
        return result

    def delete(self, *arguments: Any, **options: Any) -> Any:
        if call := self._isolator.call:
            call.has_removed = True
        return self._store.delete(*arguments, **options)

    def _scan(self, scan: Callable[..., Iterator[Any]], *arguments: Any, **options: Any) -> Any:
        return map(self._track_entry, scan(*arguments, **options))

    def _track_entry(self, entry: tuple[Any, Any]) -> tuple[Any, Any]:
        if call := self._isolator.call:
            call.has_read_collection = True
            call.read_values.append(entry[1])
        return entry


def _walk(values: deque[Any]) -> Iterator[Any]:
    """Yield `values`, newest first, and then their parts, up to _MAX_COMPARISONS in all."""
    pending = list(reversed(values))
    for value in pending:
        yield value
        if isinstance(value, dict | list | tuple):
            parts = value.values() if isinstance(value, dict) else value
            pending.extend(islice(parts, _MAX_COMPARISONS - len(pending)))


def _is_equal(one: Any, other: Any) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:  # a user's __eq__, or an array with no truth value
        return False


def _take_snapshot(record: Record[Any, Any], call: _CallState) -> Record[Any, Any]:
    """The processor may mutate a value after forwarding it, as when it clears a list."""
    if record.value is call.input_value:
        return record
    return Record(record.key, copy_value(record.value), record.timestamp, record.headers)


def _serialize(record: Record[Any, Any]) -> Record[Any, Any]:
    """A forwarded record has no serde: a string key is UTF-8, and all but bytes is JSON."""
    key = record.key.encode(errors="replace") if isinstance(record.key, str) else record.key
    return Record(_to_bytes(key), _to_bytes(record.value), record.timestamp, record.headers)


def _to_bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    try:
        return msgspec.json.encode(
            value, enc_hook=lambda each: getattr(each, "__dict__", repr(each))
        )
    except TypeError, ValueError, RecursionError:
        return repr(value).encode(errors="replace")


def _raise(error: Exception) -> None:
    raise error
