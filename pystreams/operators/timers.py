"""Emitting what falls due: in pages with commits between them, and each result on its own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pystreams.operators.base import OperatorBinding
from pystreams.record import Headers, Record
from pystreams.state.clock import Clock
from pystreams.state.layout import GRACE, pack_time, unpack_time
from pystreams.state.typed import TypedStore


class TimerService[T]:
    """Drives one operator's timers. It also fires at the start, and when a clock is moved.

    `take_due` removes a page of due items from the store, and returns whether more may be left.
    If `emit` raises, that item alone is rejected, as the record that `describe` makes of it.
    """

    def __init__(
        self,
        binding: OperatorBinding,
        take_due: Callable[[], tuple[Sequence[T], bool]],
        emit: Callable[[T, Headers], None],
        describe: Callable[[T], Record[Any, Any]],
    ) -> None:
        self._task, self._name = binding.task, binding.name
        self._take_due, self._emit, self._describe = take_due, emit, describe
        binding.task.on_time(partial(self.fire, []))

    def fire(self, headers: Headers, may_defer: Callable[[], bool] = lambda: True) -> None:
        """`headers` are those of the record that moved the clock. If several pages are due,
        `may_defer` is asked first; if it returns False, no commit comes between them."""
        due, has_more = self._take_due()
        is_deferred = has_more and may_defer()
        self.emit_page(due, headers)
        if is_deferred:
            self._task.defer(partial(self.fire, headers))
        while has_more and not is_deferred:
            due, has_more = self._take_due()
            self.emit_page(due, headers)

    def emit_page(self, due: Sequence[T], headers: Headers) -> None:
        """Emit items that were taken from the store, unless that is about to be rolled back."""
        if due and not self._task.is_record_deferred:
            self._task.emit_each(self._name, due, self._emit, headers, self._describe)


def keep_windows_closed(
    binding: OperatorBinding, store: TypedStore, grace: int, *clocks: Clock
) -> None:
    """If `grace` has changed since the last run, shift the clocks so that `time - grace` does not
    go back: a window that has closed must not reopen."""

    def shift_clocks() -> None:
        saved = store.metadata.get(GRACE)
        if saved == pack_time(grace):
            return
        store.metadata.put(GRACE, pack_time(grace))
        for clock in clocks if saved else ():
            clock.shift(grace - unpack_time(saved or b"")[0])

    binding.task.on_start(shift_clocks)
