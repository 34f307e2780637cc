"""Progress bars on a terminal, and a periodic log line elsewhere."""

import logging
import sys
from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Self

from pystreams.cli import logs
from pystreams.runtime.intervals import Periodic

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

log = logging.getLogger("pystreams")

_LOG_INTERVAL_SECONDS = 10


class ProgressEntry(NamedTuple):
    label: str
    done: int
    total: int | None
    records: int


class ProgressDisplay:
    """Shows nothing until `show` is called. Its bars are erased when it is closed."""

    def __init__(self, *, bars: bool) -> None:
        self._has_bars = bars and logs.is_interactive()
        self._bars: Progress | None = None
        self._task_ids: dict[str, TaskID] = {}
        self._log_timer = Periodic(_LOG_INTERVAL_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def show(self, progress_entries: Iterable[ProgressEntry]) -> None:
        if self._has_bars:
            self._draw(progress_entries)
        elif self._log_timer.is_due(monotonic()):
            for label, done, total, records in progress_entries:
                share = f" ({done / total:.0%})" if total else ""
                log.info("%s: %s records%s", label, f"{records:,}", share)

    def _draw(self, progress_entries: Iterable[ProgressEntry]) -> None:
        bars = self._bars = self._bars or _start_bars()
        for label, done, total, records in progress_entries:
            if label not in self._task_ids:
                self._task_ids[label] = bars.add_task(
                    label, total=total, completed=done, records=records
                )
            bars.update(self._task_ids[label], completed=done, total=total, records=records)


def _start_bars() -> Progress:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[records]:,} records"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    bars.start()
    return bars
