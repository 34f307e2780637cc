"""The threads on which a worker calls its sinks."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from time import monotonic
from typing import Any

from pystreams.record import TopicPartition

_CLOSE_TIMEOUT_SECONDS = 5

type _Call = tuple[Callable[[], Any], Future[Any]]


class SinkThreads:
    """One thread per partition. It outlives the partition's task, so that a task that is created
    again opens its sink only after the previous one has closed."""

    def __init__(self, *, runs_inline: bool) -> None:
        """With `runs_inline`, calls run on the calling thread."""
        self._runs_inline = runs_inline
        self._queues: dict[TopicPartition, SimpleQueue[_Call | None]] = {}
        self._threads: list[threading.Thread] = []

    def submit[T](self, partition: TopicPartition, function: Callable[[], T]) -> Future[T]:
        future = Future[T]()
        if self._runs_inline:
            _run_call(function, future)
            return future
        if partition not in self._queues:
            calls = self._queues[partition] = SimpleQueue()
            # A daemon, so that a call that never returns cannot keep the process alive.
            thread = threading.Thread(
                target=_run_calls, args=(calls,), name="pystreams-sink", daemon=True
            )
            thread.start()
            self._threads.append(thread)
        self._queues[partition].put((function, future))
        return future

    def close(self) -> None:
        """Wait for the submitted calls, up to a timeout."""
        deadline = monotonic() + _CLOSE_TIMEOUT_SECONDS
        while self._queues:
            self._queues.popitem()[1].put(None)
        while self._threads:
            self._threads.pop().join(max(deadline - monotonic(), 0))


def _run_calls(calls: SimpleQueue[_Call | None]) -> None:
    while call := calls.get():
        _run_call(*call)
        del call  # it references the batch


def _run_call[T](function: Callable[[], T], future: Future[T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:  # raised again on the task thread
        future.set_exception(error)
