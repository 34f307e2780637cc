"""The Processor API: operators that users write."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal, overload

from pystreams.durations import END_OF_TIME, to_millis
from pystreams.errors import TopologyError
from pystreams.functions import validate_callable
from pystreams.operators.base import ClockSpec, Forward, Operator, OperatorBinding, Timer
from pystreams.operators.copying import copy_value
from pystreams.operators.forward_isolation import ForwardIsolator
from pystreams.operators.key_timers import KeyTimers
from pystreams.operators.punctuators import PunctuatorSet
from pystreams.record import Headers, Record
from pystreams.state.spec import StoreSpec


class Processor[K = Any, V = Any, K2 = Any, V2 = Any]:
    """The base class of an operator that you write. Each task creates its own instance, so keep
    what must outlast a restart in a store.

    The type parameters are the key and value that it takes, and those that it forwards.

    Attributes:
        context: Its `ProcessorContext`, which is set before `init` is called.
    """

    context: ProcessorContext[K2, V2]  # set before init

    def init(self) -> None:
        """Called when the task starts, with its stores restored."""

    def process(self, record: Record[K, V]) -> None:
        """Called for each input record. Subclasses must define it.

        Args:
            record: The decoded record.
        """
        raise NotImplementedError(f"{type(self).__name__} must define process(self, record)")

    def on_timer(self, key: K, timestamp: int, name: str) -> None:
        """Called when a timer from `context.set_timer` is due.

        Args:
            key: The timer's key, which is the current key during the call.
            timestamp: The time that the timer was set for.
            name: The timer's name.
        """

    def close(self) -> None:
        """Called when the task stops or moves away. It can no longer forward or write."""


class ProcessorContext[K = Any, V = Any]:
    """A processor's access to its task, as `self.context`."""

    def __init__(
        self, binding: OperatorBinding, operator: RunProcessor, processor: Processor
    ) -> None:
        own_stores = tuple(name for name in binding.stores if name != operator.timer_store)
        self._binding = binding = replace(binding, stores=own_stores)
        self._processor = processor
        self._task = binding.task
        self._operator = operator
        self._record: Record[Any, Any] | None = None
        # The input's key, timestamp and headers, from before the processor could alter them.
        self._defaults: tuple[Any, int, Headers] | None = None
        self._punctuators = PunctuatorSet(binding, self._invoke_callback)
        is_isolated = self._task.skips_bad_records
        self._isolator = ForwardIsolator(self._task, binding.name) if is_isolated else None
        self._has_key = False  # in `process` and `on_timer`
        store = operator.timer_store
        self._timers = KeyTimers(binding, store, self._invoke_timer) if store else None
        self._task.on_end_of_input(binding.name, self._flush)

    @property
    def application_id(self) -> str:
        """The app's `application_id`."""
        return self._task.application_id

    @property
    def partition(self) -> int:
        """The task's partition number."""
        return self._task.partition

    @property
    def record(self) -> Record[Any, Any] | None:
        """The record being processed, with its topic, partition and offset; None in a callback."""
        return self._record

    @property
    def stream_time(self) -> int:
        """The task's event time; -1 before its first record."""
        return self._task.get_stream_time()

    @property
    def wall_clock(self) -> int:
        """The current time in epoch milliseconds. In the test driver, it is the driver's clock."""
        return self._task.wall_clock()

    def forward(
        self,
        key: K,
        value: V,
        *,
        timestamp: int | None = None,
        headers: Headers | None = None,
        to: str | None = None,
    ) -> None:
        """Pass a record downstream. It is processed before this returns.

        Args:
            key: The record's key.
            value: The record's value.
            timestamp: By default the current record's, or the time of the timer or callback.
            headers: By default the current record's, or none in a timer or callback.
            to: The name of one child; by default all children get the record.

        Raises:
            TopologyError: Outside `process`, `on_timer` and callbacks; if `to` is unknown; or if a
                processor of `process_values` changes the key.
            ValueError: If `timestamp` is not an int of epoch milliseconds.
            TypeError: If a header is not a `(str, bytes or None)` pair.
        """
        if self._defaults is None:
            raise TopologyError(
                "forward only works inside process(), on_timer() or a scheduled callback"
            )
        input_key, default_timestamp, default_headers = self._defaults
        if self._operator.keeps_key and self._has_key and key != input_key:
            raise TopologyError("process_values must keep the key: use process() to change it")
        child = self._binding.forward if to is None else self._binding.children.get(to)
        if child is None:
            raise TopologyError(
                f"no child is named {to!r}: there are {list(self._binding.children)}"
            )
        if timestamp is None:
            timestamp = default_timestamp
        else:
            _check_timestamp(timestamp)
        own_headers = default_headers if headers is None else validate_headers(headers)
        self._punctuators.forward_count += 1
        if self._isolator is None:
            child(copy_value(key), copy_value(value), timestamp, own_headers)
        else:
            record = Record(key, value, timestamp, own_headers)
            self._isolator.forward(child, record)

    @overload
    def store[S](self, name: StoreSpec[Any, Any, S]) -> S: ...

    @overload
    def store(self, name: str) -> Any: ...

    def store(self, name: str | StoreSpec) -> Any:
        """Return a store that is connected to this processor, or a global store.

        Args:
            name: The store's name, or its spec, which gives the result a static type.

        Raises:
            TopologyError: If the processor has no such store.
        """
        name = name.name if isinstance(name, StoreSpec) else name
        if name not in self._binding.stores and not self._task.is_global_store(name):
            raise TopologyError(
                f"processor {self._binding.name!r} is not connected to a store {name!r}: "
                "add the store to the topology and name it in stores=[...]"
            )
        store = self._task.get_store(name)
        is_tracked = not self._task.is_global_store(name)
        return self._isolator.track_store(store) if self._isolator and is_tracked else store

    def schedule(
        self,
        interval: timedelta,
        callback: Callable[[int], object],
        *,
        clock: Literal["stream", "wall"] = "stream",
    ) -> Timer:
        """Call `callback` periodically, and return an object whose `cancel()` stops that. Missed
        ticks collapse into one.

        Args:
            interval: The time between calls.
            callback: Called with the clock's time, in epoch milliseconds.
            clock: `"stream"` for event time, or `"wall"`.

        Raises:
            TopologyError: If an argument is invalid.

        Examples:
            >>> class Ticker(Processor):
            ...     def init(self):
            ...         self.context.schedule(timedelta(seconds=10), self.tick, clock="wall")
            ...     def tick(self, now):
            ...         self.context.forward("clock", "tick")
            >>> builder.stream("in").process(Ticker).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.advance_wall_clock(timedelta(seconds=35))
            [out]: clock, tick
        """
        if clock not in ("stream", "wall"):
            raise TopologyError(f"clock must be 'stream' or 'wall', not {clock!r}")
        validate_callable(callback, "a scheduled callback", "timestamp")
        interval_ms = to_millis(interval, "interval", at_least=1)
        return self._punctuators.schedule(interval_ms, callback, on_wall_clock=clock == "wall")

    def set_timer(
        self, timestamp: int, *, name: str = "", clock: Literal["stream", "wall"] = "stream"
    ) -> None:
        """Have `on_timer` called for the current key. Timers are stored, so they survive restarts.

        Args:
            timestamp: When the timer is due, in epoch milliseconds.
            name: The timer replaces the key's timer of this name, on either clock.
            clock: `"stream"` for event time, or `"wall"`.

        Raises:
            TopologyError: Outside `process` and `on_timer`, or if the processor has no `on_timer`.
            ValueError: If the key is null, or `timestamp` is not an int of epoch milliseconds.

        Examples:
            >>> class SilenceAlert(Processor):
            ...     def process(self, record):
            ...         self.context.set_timer(record.timestamp + 1000)
            ...     def on_timer(self, key, timestamp, name):
            ...         self.context.forward(key, "silent")
            >>> builder.stream("in").process_values(SilenceAlert).print("out")
            >>> with TopologyTestDriver(builder.build()) as driver:
            ...     driver.input("in").pipe("pump", 1, timestamp=0)
            ...     driver.input("in").pipe("valve", 1, timestamp=1000)
            [out]: pump, silent
        """
        if clock not in ("stream", "wall"):
            raise TopologyError(f"clock must be 'stream' or 'wall', not {clock!r}")
        timers, key = self._get_timers_and_key(name)
        _check_timestamp(timestamp)
        timers.set(key, name, clock, timestamp)

    def delete_timer(self, *, name: str = "") -> None:
        """Delete a timer of the current key, if it exists.

        Args:
            name: The timer's name.

        Raises:
            TopologyError: Outside `process` and `on_timer`, or if the processor has no `on_timer`.
            ValueError: If the key is null.
        """
        timers, key = self._get_timers_and_key(name)
        timers.delete(key, name)

    def commit(self) -> None:
        """Request a commit as soon as the current input record is done."""
        self._task.request_commit()

    def _get_timers_and_key(self, name: str) -> tuple[KeyTimers, Any]:
        if self._timers is None:
            raise TopologyError(
                f"processor {self._binding.name!r} has no timer store: define "
                "on_timer(self, key, timestamp, name), and pass the class or a functools.partial "
                "of it as the factory. The processor of a global store cannot have timers"
            )
        if not (self._has_key and self._defaults):
            raise TopologyError("timers belong to a key: use them inside process() or on_timer()")
        if not isinstance(name, str):
            raise TypeError(f"a timer's name must be a str, not {name!r}")
        if self._defaults[0] is None:
            raise ValueError("a record with a null key has no timers: skip records without a key")
        return self._timers, self._defaults[0]

    def _flush(self) -> Iterator[None]:
        yield from self._timers.flush() if self._timers else ()
        yield from self._punctuators.flush()

    def _invoke_timer(self, key: Any, timestamp: int, name: str) -> None:
        on_timer = partial(self._processor.on_timer, copy_value(key), timestamp)
        self._invoke(None, (key, timestamp, []), on_timer, name, has_key=True)

    def _invoke_callback(
        self, callback: Callable[[int], object], time: int, timestamp: int
    ) -> None:
        self._invoke(None, (None, timestamp, []), callback, time)

    def _invoke(
        self,
        record: Record[Any, Any] | None,
        defaults: tuple[Any, int, Headers],
        function: Callable[[Any], object],
        argument: object,
        has_key: bool = False,
    ) -> None:
        self._record, self._defaults, self._has_key = record, defaults, has_key
        previous_timestamp = self._task.set_write_timestamp(defaults[1])
        try:
            function(argument)
        finally:
            self._record = self._defaults = None
            self._task.set_write_timestamp(previous_timestamp)


@dataclass(frozen=True)
class RunProcessor(Operator):
    factory: Callable[[], Processor]
    keeps_key: bool = False
    timer_store: str | None = None

    @property
    def own_stores(self) -> tuple[str, ...]:
        """The stores that its node needs, besides those that the user names."""
        return (self.timer_store,) if self.timer_store else ()

    @property
    def clock(self) -> ClockSpec | None:
        return ClockSpec(self.timer_store, 0, has_timers=True) if self.timer_store else None

    def bind(self, binding: OperatorBinding) -> Forward:
        processor, task = self.factory(), binding.task
        if getattr(getattr(processor, "context", None), "_task", task) is not task:
            raise TopologyError(
                f"the factory of {binding.name!r} returned a processor that another task has used: "
                "it must make a new one on each call"
            )
        context = processor.context = ProcessorContext(binding, self, processor)
        timers = context._timers
        needs_key = self.keeps_key or timers is not None
        task.on_start(processor.init)
        task.on_close(processor.close)
        run: Callable[[Record[Any, Any]], None] = processor.process
        if context._isolator:
            run = partial(context._isolator.run_process, run)

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            record = task.current_record(key, value, timestamp, list(headers))
            defaults = (copy_value(key) if needs_key else None, timestamp, headers)
            if timers:
                timers.advance_to(key, timestamp)
            context._invoke(record, defaults, run, record, True)
            if timers:
                timers.fire_overdue()

        return process


def _check_timestamp(timestamp: object) -> None:
    if type(timestamp) is not int or not 0 <= timestamp < END_OF_TIME:
        raise ValueError(f"a timestamp is an int of epoch milliseconds, not {timestamp!r}")


def validate_headers(headers: Any) -> Headers:
    """A private copy, refused now rather than when its batch is sent."""
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    checked = [(name, value) for name, value in pairs]
    if not all(isinstance(n, str) and isinstance(v, (bytes, type(None))) for n, v in checked):
        raise TypeError("headers must be (str, bytes or None) pairs")
    return checked
