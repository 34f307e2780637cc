"""The services that one task offers its operators."""

from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.names import get_changelog_topic
from pystreams.operators.asynchronous import AsyncStep
from pystreams.operators.base import Destination, Origin, RecordDeferredError
from pystreams.operators.batch import BatchStep
from pystreams.operators.processor import RunProcessor
from pystreams.record import Headers, Outgoing, Record, TopicPartition
from pystreams.runtime.task.prefetcher import StatePrefetcher
from pystreams.runtime.task.punctuation_queue import Punctuation, PunctuationQueue
from pystreams.runtime.worker_context import WorkerContext
from pystreams.state.buffered import BufferedStore
from pystreams.state.clock import Clock
from pystreams.state.entries import EntryStore
from pystreams.state.kinds import open_typed
from pystreams.state.read_only import ReadOnlyStore
from pystreams.state.table_history import TableHistory
from pystreams.state.typed import StoreContext, TypedStore
from pystreams.state.undo import UndoableValue, UndoLog, roll_back
from pystreams.topology.plan import SubTopology
from pystreams.topology.timing import STREAM_CLOCK, store_clock

Action = Callable[[], None]


class _BackgroundAction(partial[None]):
    """A deferred action that does not hold downstream watermarks."""


class InternalProcessorContext:
    """Implements `operators.base.TaskContext`, which documents the operators' side."""

    # These are used for each record. The rest are too many for CPython's inline attributes.
    __slots__ = ("__dict__", "_emission", "input_partition", "is_run_batched", "order_time", "raw")

    def __init__(
        self,
        worker: WorkerContext,
        sub_topology: SubTopology,
        partition: int,
        *,
        undo_log: UndoLog,
        own_stores: Mapping[str, BufferedStore],
        global_stores: Mapping[str, BufferedStore],
        shared_objects: dict[str, Any],
        handle_error: Callable[[Exception, str, Origin], None],
        interrupt_input: Action,
    ) -> None:
        """`handle_error` applies the error policy. `interrupt_input` makes the task stop after
        the current record."""
        self._worker = worker
        self._global_stores = global_stores
        self._shared_objects = shared_objects
        self._handle_error = handle_error
        self._interrupt_input = interrupt_input
        self.application_id = worker.config.application_id
        self.partition = partition
        self.undo = undo_log
        self.outputs: list[Outgoing] = []
        self.clocks = {
            name: Clock(self.undo, bounded=planned.bounded)
            for name, planned in worker.timing.clocks[sub_topology.number].items()
        }
        self.stream_time_punctuations = PunctuationQueue(self.undo)
        self.wall_clock_punctuations = PunctuationQueue(self.undo)
        self.prefetcher = StatePrefetcher()
        self.deferred: deque[Action] = deque()
        self.time_actions: list[Action] = []
        self.run_end_actions: list[Action] = []
        self.start_actions: list[Action] = []
        self.close_actions: list[Action] = []
        self.stop_actions: list[Action] = []
        self.pre_commit_actions: list[Callable[[], bool]] = []
        self._post_commit_actions = UndoableValue[tuple[Action, ...]](self.undo, ())
        self._is_commit_requested = False
        self.has_started = False
        self.is_between_records = self.is_run_batched = False
        self.is_record_deferred = False  # a processor may catch the RecordDeferredError
        self._action_before_retry: Action = lambda: None
        self._failed_trial: tuple[TopicPartition, int] | None = None  # a record's location
        # The input record being processed, or the last one.
        self.input_partition = TopicPartition("", partition)
        self.raw: Any = Record(None, None, 0)
        self.order_time = NO_TIME
        # While an emission runs: the function that describes it, and that function's argument.
        self._emission: tuple[Callable[[Any], Record[Any, Any]], Any] | None = None
        self._end_of_input_steps: dict[str, Callable[[], Iterator[None]]] = {}
        self.skips_bad_records = worker.config.on_error != "fail"
        # A trial would repeat the side effects of these operators.
        self.can_retry_records = bool(self.clocks) and not (
            self.skips_bad_records
            and any(
                isinstance(node.operator, RunProcessor | AsyncStep | BatchStep)
                for node in sub_topology.nodes
            )
        )
        self._write_timestamp = 0
        self.stores = {name: self._open_store(name, store) for name, store in own_stores.items()}
        for store in self.stores.values():
            if isinstance(store, TableHistory):
                store.attach(self.stores, lambda: self.order_time)

    # For the task.

    @property
    def holds_watermark(self) -> bool:
        """Whether a deferred action may still emit old timestamps."""
        return not all(isinstance(action, _BackgroundAction) for action in self.deferred)

    def run_atomically[T](
        self, action: Callable[[], T], describe: Callable[[], Record[Any, Any]] | None = None
    ) -> T:
        output_count, undo_count, outer_emission = len(self.outputs), len(self.undo), self._emission
        if describe:
            self._emission = (lambda _: describe(), None)
        try:
            return action()
        except Exception:
            self.roll_back(output_count, undo_count)
            raise
        finally:
            self._emission = outer_emission

    def end_input(self, operator: str) -> None:
        """Start the operator's `on_end_of_input` steps, if it has any in this task."""
        if operator not in self._end_of_input_steps:
            return
        steps = self._end_of_input_steps[operator]()

        def run_next_step() -> None:
            for _ in islice(steps, 1):
                self.defer(run_next_step)

        self.defer(run_next_step)

    def roll_back(self, output_count: int, undo_count: int) -> None:
        """Return to the savepoint at which `outputs` and `undo` had these lengths."""
        del self.outputs[output_count:]
        roll_back(self.undo, undo_count)

    def prepare_retry(self, error: Exception) -> bool:
        """Return True if the input record that `error` has rolled back is to be processed again."""
        if not self.is_record_deferred:
            return False
        self.is_record_deferred = False
        if self.skips_bad_records and not isinstance(error, RecordDeferredError):
            self._failed_trial = (self.input_partition, self.raw.offset)
        else:
            self.defer(self._action_before_retry)
        return True

    def take_outputs(self) -> list[Outgoing]:
        outputs = self.outputs.copy()  # sinks hold on to the list's `append`
        self.outputs.clear()
        return outputs

    def take_commit_request(self) -> bool:
        is_requested, self._is_commit_requested = self._is_commit_requested, False
        return is_requested

    def take_post_commit_actions(self) -> tuple[Action, ...]:
        actions, self._post_commit_actions.value = self._post_commit_actions.value, ()
        return actions

    # For the operators.

    def wall_clock(self) -> int:
        return self._worker.wall_clock()

    def get_event_loop(self) -> AbstractEventLoop:
        return self._worker.get_event_loop()

    def get_shared(self, name: str, factory: Callable[[], Any]) -> Any:
        if name not in self._shared_objects:
            self._shared_objects[name] = factory()
        return self._shared_objects[name]

    def get_origin(self) -> Origin:
        if self._emission:
            describe, item = self._emission
            return self._create_emission_origin(describe(item))
        raw = self.raw
        record = self.current_record(raw.key, raw.value, raw.timestamp, raw.headers)
        return Origin(record, False, self.order_time)

    def current_record(
        self, key: Any, value: Any, timestamp: int, headers: Headers
    ) -> Record[Any, Any]:
        return Record(key, value, timestamp, headers, *self.input_partition, self.raw.offset)

    def get_store(self, name: str) -> TypedStore:
        if name in self.stores:
            return self.stores[name]
        return self._open_store(name, ReadOnlyStore(name, self._global_stores[name]))

    def is_global_store(self, name: str) -> bool:
        return name in self._global_stores

    def needs_history(self, store: str) -> bool:
        return store in self._worker.timing.history_stores

    def get_clock(self, name: str) -> Clock:
        return self.clocks[name]

    def get_stream_time(self) -> int:
        return self.clocks[STREAM_CLOCK].time

    def set_write_timestamp(self, timestamp: int) -> int:
        previous, self._write_timestamp = self._write_timestamp, timestamp
        return previous

    def get_destination(self, topic: str, *, internal: bool) -> Destination:
        worker = self._worker
        return worker.destinations.get(
            worker.layout.get_internal_topic(topic) if internal else topic
        )

    def defer(self, action: Action, *, holds_time: bool = True) -> None:
        self.deferred.append(action if holds_time else _BackgroundAction(action))
        self._interrupt_input()

    def retry_record_after(self, action: Action) -> bool:
        if self.is_between_records or self._emission or not self.can_retry_records:
            return False
        if self._failed_trial == (self.input_partition, self.raw.offset):
            return False
        if not self.is_record_deferred:
            self.is_record_deferred, self._action_before_retry = True, action
            self._interrupt_input()
        if not self.skips_bad_records:
            raise RecordDeferredError
        return True

    def isolate(self, operator: str, subject: Record[Any, Any], action: Action) -> None:
        self.emit_each(operator, [subject], lambda *_: action(), [], lambda record: record)

    def emit_each[T](
        self,
        operator: str,
        items: Iterable[T],
        emit: Callable[[T, Headers], None],
        headers: Headers,
        describe: Callable[[T], Record[Any, Any]],
    ) -> None:
        outputs, undo, outer_emission = self.outputs, self.undo, self._emission
        for item in items:
            output_count, undo_count = len(outputs), len(undo)
            self._emission = describe, item
            try:
                emit(item, headers)
            except Exception as error:
                self.roll_back(output_count, undo_count)
                self._handle_error(error, operator, self._create_emission_origin(describe(item)))
            finally:
                self._emission = outer_emission

    def resume(self, operator: str, origin: Origin, action: Action) -> None:
        self.input_partition = TopicPartition(origin.record.topic, origin.record.partition)
        self.raw, self.order_time = origin.record, origin.order_time
        try:
            self.run_atomically(action, (lambda: origin.record) if origin.is_emission else None)
        except Exception as error:
            self._handle_error(error, operator, origin)

    def on_time(self, release: Action) -> None:
        self.time_actions.append(release)

    def on_run_end(self, release: Action) -> None:
        self.run_end_actions.append(release)

    def on_start(self, action: Action) -> None:
        self.start_actions.append(action)

    def on_end_of_input(self, operator: str, run_steps: Callable[[], Iterator[None]]) -> None:
        self._end_of_input_steps[operator] = run_steps

    def on_close(self, action: Action) -> None:
        self.close_actions.append(action)

    def schedule(
        self, interval: int, action: Callable[[int], None], *, on_wall_clock: bool
    ) -> Punctuation:
        if on_wall_clock:
            due_time = self.wall_clock() + interval
            return self.wall_clock_punctuations.schedule(due_time, interval, action)
        # After a restart, the punctuations up to the committed stream time have already fired.
        time = NO_TIME if self.has_started else self.get_stream_time()
        due_time = time - time % interval + interval
        return self.stream_time_punctuations.schedule(due_time, interval, action)

    def schedule_at(self, due_time: int, action: Callable[[int], None]) -> Punctuation:
        return self.wall_clock_punctuations.schedule(due_time, END_OF_TIME, action)

    def request_commit(self) -> None:
        self._is_commit_requested = True
        self._interrupt_input()

    def after_commit(self, action: Action) -> None:
        self._post_commit_actions.set((*self._post_commit_actions.value, action))
        self.request_commit()

    def on_stop(self, action: Action) -> None:
        self.stop_actions.append(action)

    def before_commit(self, action: Callable[[], bool]) -> None:
        self.pre_commit_actions.append(action)

    def count(self, name: str, label: str) -> None:
        self._worker.metrics.increment(name, label)

    def count_late(self, operator: str, timestamp: int, clock: int) -> None:
        message = (
            "Late record: operator=%s topic=%s partition=%d offset=%d, %d ms behind stream time. "
            "Increase grace to accept it."
        )
        details = (operator, *self.input_partition, self.raw.offset, clock - timestamp)
        self._worker.metrics.warn("late_records", operator, message, *details)

    def _create_emission_origin(self, subject: Record[Any, Any]) -> Origin:
        record = self.current_record(subject.key, subject.value, subject.timestamp, subject.headers)
        return Origin(record, True, self.order_time)

    def _open_store(self, name: str, store: EntryStore) -> TypedStore:
        store_context = StoreContext(
            get_changelog_topic(self.application_id, name),
            self.undo,
            self.clocks.get(store_clock(name)) or Clock(self.undo),
            self._worker.wall_clock,
            lambda: self._write_timestamp,
            any(
                name in node.stores and isinstance(node.operator, RunProcessor)
                for node in self._worker.plan.order
            ),
        )
        return open_typed(self._worker.plan.graph.stores[name], store, store_context)
