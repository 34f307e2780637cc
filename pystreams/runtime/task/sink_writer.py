"""Calls one partition's `Sink` off the task thread, one call at a time."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from time import monotonic
from typing import Any

from pystreams.errors import TopologyError, UnavailableError
from pystreams.record import Record, TopicPartition
from pystreams.runtime.worker_context import WorkerContext
from pystreams.sinks.base import Sink, SinkContext

log = logging.getLogger(__name__)


class SinkWriter:
    """Only the task thread calls its public methods."""

    def __init__(
        self,
        worker: WorkerContext,
        name: str,
        factory: Callable[[], Sink],
        partition: TopicPartition,
    ) -> None:
        self._worker = worker
        self._name = name
        self._factory = factory
        self._partition = partition
        self._event_loop = worker.get_event_loop()
        self._timeout = max(worker.config.outage_timeout.total_seconds(), 1)
        self._call: Future[Any] | None = None
        self.call_began_at = 0.0
        self._call_seconds = 0.0
        # Only the sink's thread uses these two.
        self._sink: Sink
        self._is_open = False

    @property
    def is_busy(self) -> bool:
        """Whether a call has been started, and its result has not been taken."""
        return self._call is not None

    def begin_open(self) -> None:
        worker, (topic, partition) = self._worker, self._partition
        context = SinkContext(
            application_id=worker.config.application_id,
            topic=topic,
            topic_id=worker.topics.get_identity(topic),
            partition=partition,
            transaction_timeout=worker.config.transaction_timeout,
        )
        self._begin_call(lambda: self._open_sink(context))

    def begin_write(self, records: list[Record[Any, Any]]) -> None:
        self._begin_call(lambda: self._call_method(self._sink.write, records))

    def is_done(self) -> bool:
        """Raise `UnavailableError` if the call has been running for outage_timeout."""
        assert self._call is not None
        if self._call.done():
            return True
        if monotonic() - self.call_began_at > self._timeout:
            raise UnavailableError(
                f"a call of sink {self._name!r} for {self._partition} did not return within "
                "outage_timeout"
            )
        return False

    def take_result(self) -> Any:
        """Return the result of the call that is done, or raise its error."""
        call, self._call = self._call, None
        assert call is not None
        milliseconds = round(1000 * self._call_seconds)
        self._worker.metrics.increment("sink_milliseconds", self._name, milliseconds)
        return call.result()

    def close(self) -> None:
        """Close the sink after its current call. Does not wait."""
        self._worker.sink_threads.submit(self._partition, self._close_sink)

    def _begin_call(self, function: Callable[[], object]) -> None:
        def call_and_time() -> object:
            began_at = monotonic()
            try:
                return function()
            finally:
                self._call_seconds = monotonic() - began_at

        self.call_began_at = monotonic()
        self._call = self._worker.sink_threads.submit(self._partition, call_and_time)
        self._call.add_done_callback(lambda _: self._worker.transport.wake())

    def _open_sink(self, context: SinkContext) -> object:
        if not hasattr(self, "_sink"):
            sink = self._call_method(self._factory)
            if not isinstance(sink, Sink) or type(sink).write is Sink.write:
                raise TopologyError(
                    f"the factory of sink {self._name!r} returned a {type(sink).__name__}: it must "
                    "return an instance of a pystreams.Sink subclass that implements write"
                )
            self._sink = sink
        offset = self._call_method(self._sink.open, context)
        self._is_open = True
        return offset

    def _close_sink(self) -> None:
        try:
            if self._is_open:
                self._call_method(self._sink.close)
        except Exception:
            log.exception("sink %s failed to close", self._name)

    def _call_method(self, method: Callable[..., object], *arguments: object) -> object:
        try:
            result = method(*arguments)
            return self._await_result(result) if inspect.isawaitable(result) else result
        except (ConnectionError, TimeoutError, CancelledError) as error:
            raise UnavailableError(f"sink {self._name!r} is unavailable: {error!r}") from error

    def _await_result(self, awaitable: Awaitable[object]) -> object:
        async def await_result() -> object:
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(await_result(), self._event_loop)
        try:
            return future.result(self._timeout)
        finally:
            future.cancel()
