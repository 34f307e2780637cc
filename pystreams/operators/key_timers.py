"""Fires the timers that a processor sets for its keys."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from pystreams.durations import END_OF_TIME
from pystreams.operators.base import OperatorBinding, Timer
from pystreams.record import Headers, Record
from pystreams.state.cache import has_writes
from pystreams.state.layout import PAGE_SIZE
from pystreams.state.timer_store import ClockName, DueTimer, TimerStore
from pystreams.state.typed import TypedStore
from pystreams.state.undo import UndoableValue

_CLOCKS: tuple[ClockName, ...] = ("stream", "wall")
# At the end of input, how many timers with different names may set one another in turn.
_MAX_CHAIN_LENGTH = 16


class KeyTimers:
    """Timers fire one at a time, since each may set or delete those that follow it."""

    def __init__(
        self, binding: OperatorBinding, store: str, on_timer: Callable[[Any, int, str], None]
    ) -> None:
        self._task = task = binding.task
        self._operator, self._on_timer = binding.name, on_timer
        self._store: TypedStore = task.get_store(store)
        self._store_names = (store, *binding.stores)
        self._timers = TimerStore(self._store.entry_store, task.undo)
        self._clock = task.get_clock(store)
        self._clock.get_due_time = partial(self._timers.get_due_time, "stream")
        self._wake_up = UndoableValue[Timer | None](task.undo, None)
        self._firing: tuple[ClockName, DueTimer] | None = None
        # How far ahead of its clock a record has set a timer, at the most.
        self._max_delays = dict.fromkeys(_CLOCKS, 0)
        # Once the input has ended: the names of the timers that led to each key's timer.
        self._chains: dict[tuple[bytes, str], tuple[str, ...]] | None = None
        task.on_time(self._fire_stream_timers)
        task.on_time(self._schedule_wake_up)

    def set(self, key: Any, name: str, clock: ClockName, time: int) -> None:
        raw_key = self._store.encode_key(key)
        if self._firing is None:
            delay = time - self._get_time(clock)
            self._max_delays[clock] = max(self._max_delays[clock], delay)
        else:
            fired_clock, fired = self._firing
            if (fired_clock, fired.name) == (clock, name) and time <= fired.time:
                raise ValueError(
                    f"on_timer set its own timer for {time}, which would fire forever: "
                    f"the timestamp must be later than {fired.time}"
                )
            if self._chains is not None and not self._admit(raw_key, name, clock, time, fired):
                self._timers.delete(raw_key, name)
                return
        self._timers.put(raw_key, name, clock, time)
        if clock == "wall":
            self._schedule_wake_up()

    def delete(self, key: Any, name: str) -> None:
        self._timers.delete(self._store.encode_key(key), name)

    def advance_to(self, key: Any, timestamp: int) -> None:
        """Fire all that is due at a record's timestamp, before that record is processed."""
        clock = self._clock
        may_page = timestamp > clock.time and not clock.bounded
        if (
            may_page
            and self._timers.may_have_due("stream", timestamp, PAGE_SIZE)
            # In a retry, what the input record has already sent here would follow the timers.
            and not has_writes(self._task.undo, self._store_names)
        ):
            self._task.retry_record_after(partial(self._advance_in_pages, timestamp))
        clock.observe(timestamp)
        self.fire_overdue()
        # Other keys' timers wait for a bounded clock, but the record could reset this key's.
        if key is not None and self._timers.may_have_due("stream", timestamp):
            take_due = partial(self._timers.take_due_for_key, self._store.encode_key(key))
            self._fire_each("stream", iter(partial(take_due, timestamp), None))

    def fire_overdue(self) -> None:
        while self._timers.may_have_due("stream", self._clock.time):
            self._fire_page("stream", self._clock.time)

    def flush(self) -> Iterator[None]:
        """Fire all timers at the end of input, yielding so that the task can commit."""
        self._chains = {}
        while any(self._timers.get_due_time(clock) < END_OF_TIME for clock in _CLOCKS):
            for clock in _CLOCKS:
                self._fire_page(clock, END_OF_TIME - 1)
                yield
        self._chains = None

    def _admit(
        self, raw_key: bytes, name: str, clock: ClockName, time: int, cause: DueTimer
    ) -> bool:
        """After the end of input, a timer that keeps setting itself must come to a stop. It does
        so past the latest time for which the last record could have set one."""
        assert self._chains is not None
        chain = (*self._chains.get((raw_key, cause.name), ()), cause.name)
        if name not in chain and len(chain) < _MAX_CHAIN_LENGTH:
            self._chains[raw_key, name] = chain
            return True
        return time <= self._get_time(clock) + self._max_delays[clock]

    def _get_time(self, clock: ClockName) -> int:
        return self._task.wall_clock() if clock == "wall" else self._clock.seen

    def _advance_in_pages(self, timestamp: int) -> None:
        self._clock.observe(timestamp)
        self._fire_stream_timers()

    def _fire_stream_timers(self) -> None:
        self._fire_page("stream", self._clock.time)
        if self._timers.may_have_due("stream", self._clock.time):
            self._task.defer(self._fire_stream_timers)

    def _fire_wall_timers(self, now: int) -> None:
        self._fire_page("wall", now)
        self._fire_stream_timers()  # those that were just set may be due already
        if self._timers.may_have_due("wall", now):
            self._task.defer(partial(self._fire_wall_timers, now))
        else:
            self._schedule_wake_up()

    def _wake(self, now: int) -> None:
        if wake_up := self._wake_up.value:
            wake_up.cancel()
        self._task.defer(partial(self._fire_wall_timers, now))

    def _schedule_wake_up(self) -> None:
        due_time, wake_up = self._timers.get_due_time("wall"), self._wake_up.value
        if due_time >= (wake_up.get_due_time() if wake_up else END_OF_TIME):
            return
        if wake_up:
            wake_up.cancel()
        self._wake_up.set(self._task.schedule_at(due_time, self._wake))

    def _fire_page(self, clock: ClockName, until: int) -> None:
        timers = (self._timers.take_due(clock, until) for _ in range(PAGE_SIZE))
        self._fire_each(clock, takewhile(bool, timers))

    def _fire_each(self, clock: ClockName, due: Iterator[Any]) -> None:
        self._task.emit_each(self._operator, due, partial(self._fire, clock), [], _describe)

    def _fire(self, clock: ClockName, timer: DueTimer, _: Headers) -> None:
        self._firing = clock, timer
        try:
            self._on_timer(self._store.decode_key(timer.key), timer.time, timer.name)
        finally:
            self._firing = None


def _describe(timer: DueTimer) -> Record[Any, Any]:
    return Record(timer.key, None, timer.time, [("__streams.errors.timer", timer.name.encode())])
