"""Steps that await a coroutine for each record, concurrently, and keep the input's order.

Results are forwarded from the task's thread, between input records: whenever `concurrency` calls
are pending, and before each commit.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from functools import partial
from typing import Any, NamedTuple, TypedDict

from pystreams.durations import to_millis
from pystreams.errors import TopologyError, UnavailableError
from pystreams.operators.async_executor import AsyncCall, AsyncExecutor, CallSettings
from pystreams.operators.base import Forward, Operator, OperatorBinding, Origin
from pystreams.operators.copying import IMMUTABLE, copy_value
from pystreams.operators.stateless import check_pair
from pystreams.record import Headers

MAX_CONCURRENCY = 100_000


class AsyncOptions(TypedDict, total=False):
    concurrency: int
    timeout: timedelta
    retries: int
    ordered_by_key: bool


# Maps a record's key, its value and the call's result to the record to forward, if any.
ResultMapper = Callable[[Any, Any, Any], tuple[Any, Any] | None]
NEW_VALUE: ResultMapper = lambda key, value, result: (key, result)  # noqa: E731
NEW_PAIR: ResultMapper = lambda key, value, result: check_pair(result)  # noqa: E731
FILTER: ResultMapper = lambda key, value, result: (key, value) if result else None  # noqa: E731


@dataclass(frozen=True)
class AsyncStep(Operator):
    settings: CallSettings
    map_result: ResultMapper
    ordered_by_key: bool
    # Await each call within its input record, so that a failure rolls back all that it did.
    is_inline: bool = False

    def bind(self, binding: OperatorBinding) -> Forward:
        task, concurrency = binding.task, self.settings.concurrency
        executor = task.get_shared(
            binding.name, lambda: AsyncExecutor(self.settings, task.get_event_loop())
        )
        calls = _PendingCalls(executor)

        def forward_result(call: AsyncCall, timestamp: int, headers: Headers) -> None:
            if call.error is not None:
                calls.has_outage = isinstance(call.error, UnavailableError)
                raise call.error
            if record := self.map_result(call.key, call.value, call.result):
                # Copied, because an outage downstream makes the task forward it again.
                binding.forward(*map(copy_value, record), timestamp, headers)

        def forward_done_calls() -> bool:
            if not calls:
                return False
            calls.resubmit_after_outage()
            executor.wait_for(calls[0].call)
            while calls and calls[0].call.is_done:
                pending = calls.popleft()
                task.undo.append((calls, pending, True))
                if not pending.call.is_cancelled:
                    action = partial(
                        forward_result, pending.call, pending.timestamp, pending.headers
                    )
                    task.resume(binding.name, pending.origin, action)
                calls.release_key(pending)
            return True

        def wait_for_capacity() -> None:
            if len(calls) >= concurrency:
                forward_done_calls()
            if len(calls) >= concurrency:
                task.defer(wait_for_capacity, holds_time=False)

        def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            ordering_key = _to_hashable(key) if self.ordered_by_key else None
            call = AsyncCall(key, value, headers)
            pending = _PendingCall(call, timestamp, headers, task.get_origin(), ordering_key)
            calls.submit(pending)
            task.undo.append((calls, pending, False))
            if len(calls) == concurrency:
                task.defer(wait_for_capacity, holds_time=False)

        def process_inline(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
            executor.submit(call := AsyncCall(key, value, headers))
            executor.wait_for(call)
            forward_result(call, timestamp, headers)

        def cancel_calls() -> None:
            # The task's successor repeats them, and must not be overtaken by one still running.
            executor.cancel([pending.call for pending in calls], waits=self.ordered_by_key)

        task.before_commit(forward_done_calls)
        task.on_close(cancel_calls)
        return process_inline if self.is_inline else process


def create_async_step(
    function: Callable[[Any, Any], Awaitable[Any]], map_result: ResultMapper, options: AsyncOptions
) -> AsyncStep:
    for unknown in options.keys() - AsyncOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown!r}")
    concurrency, retries = options.get("concurrency", 16), options.get("retries", 0)
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise TopologyError(f"concurrency must be 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}")
    if type(retries) is not int or retries < 0:
        raise TopologyError(f"retries must be 0 or more, not {retries!r}")
    if type(ordered_by_key := options.get("ordered_by_key", False)) is not bool:
        raise TopologyError(f"ordered_by_key must be True or False, not {ordered_by_key!r}")
    timeout = to_millis(options.get("timeout", timedelta(seconds=30)), "timeout", at_least=1)
    settings = CallSettings(function, concurrency, timeout / 1000, retries)
    return AsyncStep(settings, map_result, ordered_by_key)


class _PendingCall(NamedTuple):
    call: AsyncCall
    timestamp: int
    headers: Headers
    origin: Origin
    ordering_key: Hashable  # None if it need not wait for any other call


class _PendingCalls(deque[_PendingCall]):
    """One task's calls whose results have not been forwarded, oldest first."""

    def __init__(self, executor: AsyncExecutor) -> None:
        super().__init__()
        self._executor = executor
        self._last_call_by_key: dict[Hashable, AsyncCall] = {}
        self.has_outage = False

    def submit(self, pending: _PendingCall) -> None:
        if pending.ordering_key is not None:
            pending.call.predecessor = self._last_call_by_key.get(pending.ordering_key)
            self._last_call_by_key[pending.ordering_key] = pending.call
        self.append(pending)
        self._executor.submit(pending.call)

    def release_key(self, pending: _PendingCall) -> None:
        """The call will not be made again, so the key's later calls no longer depend on it."""
        call = pending.call
        call.predecessor = None
        if call.is_cancelled:
            call.error = None
        if self._last_call_by_key.get(pending.ordering_key) is call:
            del self._last_call_by_key[pending.ordering_key]

    def resubmit_after_outage(self) -> None:
        if not self.has_outage:
            return
        self.has_outage = False
        calls = (pending.call for pending in self)
        failed = [
            call for call in calls if call.is_done and isinstance(call.error, UnavailableError)
        ]
        for call in failed:
            call.is_done = False
            call.error = None
        for call in failed:
            self._executor.submit(call)

    def undo(self, pending: _PendingCall, was_removed: bool) -> None:
        if was_removed:
            self.appendleft(pending)
        else:  # it stays queued, because it may be running and the key's next call must wait
            pending.call.is_cancelled = True


def _to_hashable(key: Any) -> Hashable:
    """Equal keys give equal results. A collision only orders calls that need no order."""
    if type(key) in IMMUTABLE:
        return key  # type: ignore[no-any-return]
    if isinstance(key, dict):
        return frozenset((name, _to_hashable(part)) for name, part in key.items())
    if isinstance(key, list | tuple):
        return tuple(map(_to_hashable, key))
    if isinstance(key, set | frozenset):
        return frozenset(map(_to_hashable, key))
    is_object = hasattr(key, "__dict__") and not isinstance(key, Enum | str | int | float | bytes)
    return _to_hashable(vars(key)) if is_object else repr(key)
