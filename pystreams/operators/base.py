"""What an operator is, and what its task offers it."""

from abc import ABC, abstractmethod
from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final, NamedTuple, Protocol

from pystreams import errors
from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.partitioning import Placement
from pystreams.read_fields import Fields
from pystreams.record import Headers, Outgoing, Record, TopicPartition
from pystreams.serdes.base import Serde
from pystreams.serdes.binding import is_same_serde
from pystreams.state.clock import Clock
from pystreams.state.entries import Entries
from pystreams.state.spec import StoreSpecs
from pystreams.state.typed import TypedStore
from pystreams.state.undo import UndoLog
from pystreams.state.values import StoredValue

# Along a stream's edges: key, value, timestamp, headers.
Forward = Callable[[Any, Any, int, Headers], None]
# Along a table's edges: key, old value, new value, timestamp, headers. None is an absent row.
Update = Callable[[Any, Any, Any, int, Headers], None]
Step = Callable[..., None]

# In place of the old value: an update to a versioned table that is older than the row's latest.
OUT_OF_ORDER: Final[Any] = object()


class RecordDeferredError(Exception):
    """The input record is rolled back, and processed again after the deferred actions."""


_NON_RECORD_ERRORS = (
    RecordDeferredError,
    errors.AccessError,
    errors.ConfigError,
    errors.StateError,
    errors.TopologyError,
    errors.UnavailableError,
    MemoryError,
)


class Destination(NamedTuple):
    topic: str
    partitions: Sequence[TopicPartition]
    max_record_bytes: int  # the most bytes of key, value and headers in one record
    # For a repartition topic: how it must place keys, and the user's topic that it has to
    # match, with that topic's key serde.
    placement: Placement | None = None
    matches: tuple[str, Serde] | None = None
    # Whether its records only look up rows of that topic, and so leave no state by key.
    is_lookup_only: bool = False
    is_placed_canonically: bool = False  # otherwise by its keys as they are spelled


class Origin(NamedTuple):
    """An input record as it was read, or an emission with its task's position."""

    record: Record[Any, Any]
    is_emission: bool = False
    order_time: int = NO_TIME  # see runtime/task/order_time.py


def is_record_error(error: Exception) -> bool:
    """Return True if the error policy applies to `error`."""
    if isinstance(error, errors.ProcessingError):
        return error.operator is None  # otherwise the policy has already decided to stop
    return not isinstance(error, _NON_RECORD_ERRORS)


class Timer(Protocol):
    def cancel(self) -> None: ...

    def get_due_time(self) -> int:
        """Return END_OF_TIME once it is cancelled."""


class TaskContext(Protocol):
    """One task, as its operators see it."""

    application_id: str
    partition: int
    undo: UndoLog
    outputs: list[Outgoing]
    raw: Any  # the input record being processed, undecoded
    order_time: int  # of that record; see runtime/task/order_time.py
    is_run_batched: bool  # the current run of input records ends with the `on_run_end` actions
    skips_bad_records: bool  # the error policy is skip or dead-letter
    can_retry_records: bool  # if not, `retry_record_after` does nothing
    is_record_deferred: bool  # the current input record will be rolled back and retried

    def wall_clock(self) -> int: ...

    def get_event_loop(self) -> AbstractEventLoop:
        """Where users' coroutines run, which is another thread."""

    def get_shared[T](self, name: str, factory: Callable[[], T]) -> T:
        """One object for all of this worker's tasks."""

    def get_origin(self) -> Origin:
        """The emission in progress, or else the input record being processed, as it was read."""

    def current_record(
        self, key: Any, value: Any, timestamp: int, headers: Headers
    ) -> Record[Any, Any]:
        """These parts, with the topic, partition and offset of the input being processed."""

    def get_store(self, name: str) -> Any:
        """The typed store, shared by all of the task's operators."""

    def is_global_store(self, name: str) -> bool: ...

    def needs_history(self, store: str) -> bool:
        """Return True if the foreign-key join with this history store gets its answers in order."""

    def get_clock(self, name: str) -> Clock:
        """A clock that survives restarts. The operator declares it in `Operator.clock`."""

    def get_stream_time(self) -> int: ...

    def set_write_timestamp(self, timestamp: int) -> int:
        """Set the timestamp of processors' store writes, and give the one it replaces."""

    def get_destination(self, topic: str, *, internal: bool) -> Destination: ...

    def defer(self, action: Callable[[], None], *, holds_time: bool = True) -> None:
        """Run it before the next input record. A commit may come first, so that much work can
        be done in parts; after a restart the operator must find what is left by itself.
        `holds_time` keeps downstream clocks back meanwhile, as it may emit old timestamps."""

    def retry_record_after(self, action: Callable[[], None]) -> bool:
        """Roll the input record back, and process it again after `action`, by raising
        RecordDeferredError. Return False within an emission or deferred work, which cannot be
        processed again.

        If the record may be rejected, what `action` commits could not be rolled back with it. This
        then returns True, and the caller goes on without doing that work. If the record fails in
        this trial, `action` is dropped, and in the retry this returns False."""

    def run_atomically[T](
        self, action: Callable[[], T], describe: Callable[[], Record[Any, Any]] | None = None
    ) -> T:
        """If `action` raises, undo its outputs and state changes, and re-raise. With `describe`,
        it runs as an emission of that record."""

    def isolate(self, operator: str, subject: Record[Any, Any], action: Callable[[], None]) -> None:
        """Run an emission that no input record is to blame for. If it raises, it alone is rolled
        back and rejected, as `subject`, whose key and value are bytes."""

    def emit_each[T](
        self,
        operator: str,
        items: Iterable[T],
        emit: Callable[[T, Headers], None],
        headers: Headers,
        describe: Callable[[T], Record[Any, Any]],
    ) -> None:
        """As `isolate`, for `emit(item, headers)` on each item. `describe` makes the subject."""

    def resume(self, operator: str, origin: Origin, action: Callable[[], None]) -> None:
        """As `isolate`, for the rest of the work on an earlier input record."""

    def on_time(self, release: Callable[[], None]) -> None:
        """Call this at the start, and whenever the runtime moves a clock."""

    def on_run_end(self, release: Callable[[], None]) -> None:
        """Call this after each run of records without headers. If it raises, `on_time` retries."""

    def on_start(self, action: Callable[[], None]) -> None: ...

    def on_end_of_input(self, operator: str, run_steps: Callable[[], Iterator[None]]) -> None:
        """When a run on files has no more input, defer each step of this iterator in turn."""

    def on_close(self, action: Callable[[], None]) -> None:
        """Call this after the last commit of a clean stop or hand-over."""

    def schedule(
        self, interval: int, action: Callable[[int], None], *, on_wall_clock: bool
    ) -> Timer: ...

    def schedule_at(self, due_time: int, action: Callable[[int], None]) -> Timer:
        """Call `action` with the wall-clock time, once that has reached `due_time`. It must
        cancel the result."""

    def request_commit(self) -> None: ...

    def after_commit(self, action: Callable[[], None]) -> None:
        """Defer it once what has been written so far is committed. Lost in a crash."""

    def on_stop(self, action: Callable[[], None]) -> None:
        """Defer it when the app stops cleanly. The stop waits for all that it leads to."""

    def before_commit(self, action: Callable[[], bool]) -> None:
        """Register a function to call before each commit, repeatedly until it returns False."""

    def count(self, name: str, label: str) -> None:
        """Add one to a counter of `runtime.metrics`."""

    def count_late(self, operator: str, timestamp: int, clock: int) -> None: ...


@dataclass(slots=True)
class EncodedValue:
    """The current value as plain JSON, which spares encoding it again."""

    serde: Serde
    is_from_source: bool = False  # it is `TaskContext.raw.value`, as its producer spelled it
    stored: StoredValue | None = None  # otherwise


class KeyRead(NamedTuple):
    """State that an operator looks up by its input's key, which the task may load ahead."""

    get_entries: Callable[[], Iterable[Entries[Any]]]
    key_start: int = 0  # the index in the input's key bytes at which the entry's key starts


@dataclass(frozen=True)
class OperatorBinding:
    """One node of one task."""

    name: str
    task: TaskContext
    stores: tuple[str, ...]
    forward: Step  # to all children, in order
    children: Mapping[str, Step]
    forward_late: Step  # to the children that take its late records
    send_old_values: bool  # whether anything reads the old values of this table's updates
    encoded_input: EncodedValue | None  # if its input's values are already encoded
    encoded_output: EncodedValue  # an operator with a `result_store` sets its `stored`
    can_batch_results: Callable[[], bool] = lambda: False  # and emit them in `on_run_end`
    add_key_read: Callable[[KeyRead], None] = lambda _: None

    def add_store_reads(self, stores: Iterable[str], key_start: int = 0) -> None:
        """Declare a `KeyRead` of each of these stores."""
        for store in stores:
            self.add_key_read(KeyRead(self.task.get_store(store).get_current_entries, key_start))

    def bind_value_encoder(self, store: TypedStore) -> Callable[[Any], StoredValue | None]:
        """The store's, unless the bytes that the input's value was decoded from will do."""
        encoded, task = self.encoded_input, self.task
        if encoded and encoded.is_from_source and is_same_serde(encoded.serde, store.spec.values):
            return lambda value: None if value is None else task.raw.value
        return store.values.to_stored


class ClockSpec(NamedTuple):
    name: str
    # How far behind the clock the timestamps that the operator has yet to emit can lie.
    holds_back: int | None = None
    idle_timeout: int | None = None
    # Idle time stops being added once the clock is this far past the last record.
    max_idle_advance: int = 0
    emits_when_due: bool = True  # False if only records make the operator emit
    has_timers: bool = False  # its results fall due at the times that a processor has set

    def may_emit(self, seen: int, time: int, due_time: int = END_OF_TIME) -> bool:
        """Return True if a clock in this state may have results that are yet to fall due."""
        if self.has_timers:
            return due_time < END_OF_TIME
        if self.holds_back is None or not self.emits_when_due:
            return False
        return seen > NO_TIME and time <= seen + self.holds_back


class Operator(ABC):
    emits_updates: ClassVar[bool] = False  # its children are `Update`s, not `Forward`s
    reads_old: ClassVar[bool] = True  # if its parent is a table
    only_reads: ClassVar[bool] = False  # no user code sees its input, so a fork need not copy
    # It uses no store, passes headers on unchanged, and is not meant to have side effects.
    is_pure: ClassVar[bool] = False
    keeps_keys: ClassVar[bool] = False  # it forwards most records at once, under their own key
    forwards_values: ClassVar[bool] = False  # its children get the same objects, perhaps modified

    @abstractmethod
    def bind(self, binding: OperatorBinding) -> Step:
        """The function that takes this node's input."""

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        """Return the fields of its input's values that this operator itself uses."""
        return None

    @property
    def clock(self) -> ClockSpec | None:
        return None

    @property
    def keeps_value_bytes(self) -> bool:
        """Whether it forwards its input's value at once and unmodified, or not at all, so that
        the value's encoded form stays valid."""
        return False

    @property
    def result_store(self) -> str | None:
        """The store whose latest write is the value that it forwards."""
        return None

    @property
    def isolates_results(self) -> bool:
        """Whether all of its results are emissions, which are rejected without their input."""
        return False

    @property
    def keeps_null_keys(self) -> bool:
        """Whether it has a result for a record without a key, so repartitions must pass those."""
        return False
