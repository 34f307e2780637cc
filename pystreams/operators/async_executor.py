"""Runs the calls of one async operator on an event loop's thread."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from pystreams.errors import StreamsError, UnavailableError
from pystreams.operators.copying import copy_value
from pystreams.record import Headers

_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.05, 5.0
# How long past its timeouts a call may run before the event loop is considered blocked.
_LOOP_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class CallSettings:
    function: Callable[[Any, Any], Awaitable[Any]]
    concurrency: int
    timeout: float
    retries: int
    open_span: Callable[[Headers], AbstractContextManager[object]] | None = None  # per attempt


@dataclass(slots=True, eq=False)
class AsyncCall:
    key: Any
    value: Any
    headers: Headers
    predecessor: AsyncCall | None = None  # it does not start before that call is done
    successors: list[AsyncCall] = field(default_factory=list)  # those that wait for it
    is_done: bool = False
    is_cancelled: bool = False
    result: Any = None
    error: BaseException | None = None


class AsyncExecutor:
    """Shared by all of a worker's tasks, so that `concurrency` limits them together."""

    def __init__(self, settings: CallSettings, loop: asyncio.AbstractEventLoop) -> None:
        self._settings = settings
        self._loop = loop
        self._queue: deque[AsyncCall] = deque()
        self._runners: set[asyncio.Task[None]] = set()  # each makes one call at a time
        self._is_wakeup_scheduled = False
        self._awaited_call: AsyncCall | None = None
        self._done_count = 0
        self._awaited_call_done = threading.Event()

    def submit(self, call: AsyncCall) -> None:
        self._queue.append(call)
        if not self._is_wakeup_scheduled:
            self._is_wakeup_scheduled = True
            self._loop.call_soon_threadsafe(self._start_runners)

    def wait_for(self, call: AsyncCall) -> None:
        settings = self._settings
        attempt_seconds = settings.timeout + _MAX_BACKOFF_SECONDS
        timeout = attempt_seconds * (settings.retries + 1) + _LOOP_TIMEOUT_SECONDS
        self._awaited_call = call
        while not call.is_done:
            done_count = self._done_count
            if not self._awaited_call_done.wait(timeout) and done_count == self._done_count:
                raise StreamsError(
                    "an async call outlived its timeout: a coroutine blocks the event loop or "
                    "ignores cancellation"
                )
            self._awaited_call_done.clear()

    def cancel(self, calls: list[AsyncCall], *, waits: bool) -> None:
        """Those that have started run on. With `waits`, block until they end or time out."""
        for call in calls:
            call.is_cancelled = True
        deadline = monotonic() + self._settings.timeout
        for call in calls if waits else ():
            self._awaited_call = call
            while not call.is_done and self._awaited_call_done.wait(deadline - monotonic()):
                self._awaited_call_done.clear()

    def _start_runners(self) -> None:
        self._is_wakeup_scheduled = False
        for _ in range(min(len(self._queue), self._settings.concurrency - len(self._runners))):
            self._runners.add(self._loop.create_task(self._run_queued_calls()))

    async def _run_queued_calls(self) -> None:
        try:
            while self._queue:
                call = self._queue.popleft()
                predecessor = call.predecessor
                # Read `error` before `is_done`: the task's thread resets them in the other order.
                if predecessor and isinstance(error := predecessor.error, UnavailableError):
                    call.error = error  # both are submitted again after the outage, in order
                elif predecessor and not predecessor.is_done:
                    predecessor.successors.append(call)
                    continue
                else:
                    await self._run_call(call)
                self._queue.extendleft(call.successors)
                call.successors.clear()
                call.is_done = True
                self._done_count += 1
                if call is self._awaited_call:
                    self._awaited_call_done.set()
        finally:
            self._runners.discard(asyncio.current_task())

    async def _run_call(self, call: AsyncCall) -> None:
        try:
            call.result = await self._call_with_retries(call)
        except (Exception, asyncio.CancelledError) as error:
            runner = asyncio.current_task()
            if runner and runner.cancelling():
                raise
            call.error = error if isinstance(error, Exception) else RuntimeError(repr(error))

    async def _call_with_retries(self, call: AsyncCall) -> Any:
        settings, retry_count = self._settings, 0
        while not call.is_cancelled:
            try:
                async with asyncio.timeout(settings.timeout) as deadline:
                    key, value = copy_value(call.key), copy_value(call.value)
                    if settings.open_span is None:
                        return await settings.function(key, value)
                    with settings.open_span(call.headers):
                        return await settings.function(key, value)
            except Exception as error:
                if retry_count < settings.retries:
                    backoff = _INITIAL_BACKOFF_SECONDS * 2 ** min(retry_count, 10)
                    await asyncio.sleep(min(backoff, _MAX_BACKOFF_SECONDS))
                    retry_count += 1
                elif deadline.expired():
                    raise TimeoutError(f"no result within {settings.timeout} s") from error
                else:
                    raise
        return None
