"""Shows an app's restores while they last, and how far a run with `stop_at` is."""

import threading
from collections.abc import Iterator

from pystreams.cli.progress import ProgressDisplay, ProgressEntry
from pystreams.runtime.kafka_streams import KafkaStreams
from pystreams.runtime.snapshot import State

_POLL_INTERVAL_SECONDS = 0.1


class RunProgressListener:
    """A state listener. Those are called in each worker, so no thread exists when workers fork."""

    def __init__(self, app: KafkaStreams) -> None:
        self._app = app
        self._thread: threading.Thread | None = None
        self._has_ended = threading.Event()

    def __call__(self, old: State, new: State) -> None:
        if self._thread:
            self._has_ended.set()
            self._thread.join()
            self._thread = None
        is_backfill = new == "running" and self._app.config.stop_at is not None
        if new == "restoring" or (is_backfill and self._app.worker_index == 0):
            self._has_ended.clear()
            self._thread = threading.Thread(target=self._poll, args=(is_backfill,), daemon=True)
            self._thread.start()

    def _poll(self, is_backfill: bool) -> None:
        list_entries = _list_backfill_entries if is_backfill else _list_restore_entries
        # Several workers would draw over each other's bars.
        with ProgressDisplay(bars=is_backfill or self._app.config.workers == 1) as display:
            while not self._has_ended.wait(_POLL_INTERVAL_SECONDS):
                if progress_entries := list(list_entries(self._app)):
                    display.show(progress_entries)


def _list_backfill_entries(app: KafkaStreams) -> Iterator[ProgressEntry]:
    snapshot = app.get_snapshot()
    for topic, done, total in snapshot.backfill_progress if snapshot else ():
        yield ProgressEntry(topic, done, total, done)


def _list_restore_entries(app: KafkaStreams) -> Iterator[ProgressEntry]:
    entries = app.restore_progress()
    for store in sorted({entry.store for entry in entries if entry.end > entry.start}):
        store_entries = [entry for entry in entries if entry.store == store]
        yield ProgressEntry(
            f"restoring {store}",
            sum(entry.position - entry.start for entry in store_entries),
            sum(entry.end - entry.start for entry in store_entries),
            sum(entry.records for entry in store_entries),
        )
