"""What windowed aggregates of every kind share: their clock, and final results."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from pystreams.durations import END_OF_TIME
from pystreams.operators.aggregates import Aggregator
from pystreams.operators.base import ClockSpec, Forward, Operator, OperatorBinding, Step
from pystreams.operators.timers import TimerService, keep_windows_closed
from pystreams.read_fields import Fields, find_read_fields
from pystreams.record import Headers, Record, Windowed
from pystreams.state.accumulator_rows import AccumulatorSerde
from pystreams.state.clock import Clock
from pystreams.state.layout import FINAL_FROM, GRACE, pack_time, unpack_time
from pystreams.state.spec import StoreSpecs
from pystreams.state.windowed import StoredWindow, WindowedStore
from pystreams.windows import SessionWindows, Windows

# Takes a record that has a key, and returns True if any of its windows was still open.
type AddRecord = Callable[[Any, Any, int, Headers], bool]
# Removes a page of closed windows, and returns whether more may be left.
type TakeWindows = Callable[[], tuple[list[StoredWindow], bool]]

_new_tuple = tuple.__new__  # skips the named tuple's constructor, which is a Python function


@dataclass(frozen=True)
class WindowedAggregate[W: Windows](Operator):
    store: str
    windows: W
    aggregator: Aggregator
    final_only: bool
    idle_timeout: int | None

    emits_updates = True
    skips_null_values: ClassVar[bool] = False

    @property
    def isolates_results(self) -> bool:
        return self.final_only

    @property
    def clock(self) -> ClockSpec:
        retention = self.windows.retention
        # A merged session's tombstone carries its old end, so sessions always hold time back.
        holds = self.final_only or isinstance(self.windows, SessionWindows)
        return ClockSpec(
            self.store,
            retention if holds else None,
            self.idle_timeout,
            retention + 1,
            self.final_only,
        )

    @abstractmethod
    def bind_adder(
        self, binding: OperatorBinding, store: WindowedStore, emit: Step | None
    ) -> AddRecord:
        """`emit` takes each update. It is None if only final results are emitted."""

    def bind_final_forward(self, binding: OperatorBinding) -> Step:
        """Return the step for results that come out of the store."""
        return binding.forward

    def find_read_fields(self, stores: StoreSpecs) -> Fields:
        if isinstance(states := stores[self.store].values, AccumulatorSerde):
            return states.find_read_fields()
        return find_read_fields(self.aggregator.adder, 1)

    def bind(self, binding: OperatorBinding) -> Forward:
        task, skips_null_values = binding.task, self.skips_null_values
        store: WindowedStore = task.get_store(self.store)
        clock = task.get_clock(self.store)
        # A window is closed once the clock is this far past its time in the store.
        lifetime = store.size + self.windows.closes_after
        queue, timers, is_batched = None, None, False
        forward_final = self.bind_final_forward(binding)
        if self.final_only:
            queue = store.open_close_queue()
            take_final = _bind_final_results(binding, store, clock, lifetime)
            timers = _create_timer_service(binding, store, take_final, forward_final)
            if is_batched := binding.can_batch_results():
                task.on_run_end(partial(timers.fire, []))
        elif store.metadata.get(FINAL_FROM) is not None:
            _create_timer_service(
                binding, store, lambda: _take_withheld_windows(store), forward_final
            )
        keep_windows_closed(binding, store, self.windows.grace, clock)
        binding.add_store_reads([self.store])
        add = self.bind_adder(binding, store, None if self.final_only else binding.forward)

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            if key is None or (value is None and skips_null_values):
                return
            if timestamp > clock.seen:
                clock.observe(timestamp)
            if not add(key, value, timestamp, headers):
                task.count_late(binding.name, timestamp, clock.time)
                binding.forward_late(key, value, timestamp, headers)
            if is_batched and task.is_run_batched:
                return
            if queue and timers and clock.time - lifetime >= queue.next_time:
                timers.fire(headers)

        return process


def _bind_final_results(
    binding: OperatorBinding, store: WindowedStore, clock: Clock, lifetime: int
) -> TakeWindows:
    """`FINAL_FROM` is stored while emit="final". Windows that end below it closed under
    emit="update", so their last update was their result."""
    has_run = store.metadata.get(GRACE) is not None  # format 1 did not record `emit`

    def record_emit_mode() -> None:
        if store.metadata.get(FINAL_FROM) is None:
            first_end = max(clock.time - lifetime + store.size + 1, 0) if has_run else 0
            store.metadata.put(FINAL_FROM, pack_time(first_end))

    def take_final() -> tuple[list[StoredWindow], bool]:
        closed, has_more = store.take_final(clock.time - lifetime)
        if closed and (first_end := unpack_time(store.metadata.get(FINAL_FROM) or b"")[0]):
            closed = [window for window in closed if window[2] >= first_end]
        return closed, has_more

    binding.task.on_start(record_emit_mode)
    return take_final


def _take_withheld_windows(store: WindowedStore) -> tuple[list[StoredWindow], bool]:
    """After `emit` has changed from "final" to "update", open windows are emitted at the start."""
    if (saved := store.metadata.get(FINAL_FROM)) is None:
        return [], False
    windows, has_more = store.take_final(END_OF_TIME - 1)
    if not has_more:
        store.metadata.put(FINAL_FROM, None)
        store.rewind_close_queue()
    return [window for window in windows if window[2] >= unpack_time(saved)[0]], has_more


def _create_timer_service(
    binding: OperatorBinding,
    store: WindowedStore,
    take_closed: TakeWindows,
    forward: Step,
) -> TimerService[StoredWindow]:
    decode_key, decode = store.decode_key, store.values.decode

    def emit(window: StoredWindow, headers: Headers) -> None:
        key, start, end, value, timestamp = window
        windowed = _new_tuple(Windowed, (decode_key(key), start, end))
        forward(
            windowed, None, decode(value) if type(value) is bytes else value, timestamp, headers
        )

    def describe(window: StoredWindow) -> Record[Any, Any]:
        key, start, _, value, _ = window
        return Record(key, store.values.to_bytes(value), start)

    return TimerService(binding, take_closed, emit, describe)
