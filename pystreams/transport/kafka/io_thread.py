"""The I/O thread: an event loop, with thread-safe job submission and wakeups."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from pystreams.errors import StreamsError

CLOSE_TIMEOUT_SECONDS = 2


def create_closed_error() -> StreamsError:
    return StreamsError("The connection to Kafka has been closed.")


class IoThread:
    """`wake` and `close` are safe in a signal handler: they take no non-reentrant lock."""

    def __init__(self, on_close: Callable[[], None]) -> None:
        self._on_close = on_close
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._lock = threading.RLock()  # no job may be submitted after the stop event
        self._closed = False
        self._thread = threading.Thread(target=self._main, name="pystreams-io", daemon=True)
        self._thread.start()

    def start[T](self, job: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._closed:
                job.close()
                raise create_closed_error()
            future = asyncio.run_coroutine_threadsafe(job, self._loop)
        future.add_done_callback(lambda _: self.wake())
        return future

    def run[T](self, job: Coroutine[Any, Any, T]) -> T:
        future = self.start(job)
        try:
            return future.result()
        except CancelledError:
            raise create_closed_error() from None
        finally:
            future.cancel()  # after KeyboardInterrupt

    def call[T](self, function: Callable[[T], None], argument: T) -> bool:
        """Schedule `function(argument)` on the I/O thread. Return False if it is closed."""
        with self._lock:
            if not self._closed:
                self._loop.call_soon_threadsafe(function, argument)
            return not self._closed

    def wait(self, seconds: float) -> None:
        if self._closed:
            raise create_closed_error()
        with suppress(Empty):
            self._wakeups.get(timeout=max(0, seconds))
            while True:
                self._wakeups.get_nowait()

    def wake(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._stopping.set)
        if threading.current_thread() is not self._thread:
            self._thread.join(CLOSE_TIMEOUT_SECONDS)  # a DNS lookup may block it

    def _main(self) -> None:
        # On exit the runner cancels all tasks, which completes all jobs.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._stopping.wait())
            finally:
                with self._lock:
                    self._closed = True
                self._on_close()
                self.wake()
