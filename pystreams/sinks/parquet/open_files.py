"""One task's open files, and when each is finished."""

from collections.abc import Callable, Collection
from functools import partial

import msgspec

from pystreams.durations import to_millis
from pystreams.operators.base import TaskContext, Timer
from pystreams.sinks.parquet.options import Options
from pystreams.sinks.parquet.staging import CHUNK_BYTES, FilePlan, StagedFile, StagingStore
from pystreams.state.undo import UndoableValue

# A topic, a directory, and the number of a schema.
FileKey = tuple[str, str, int]

_MAX_NAME_BYTES = 255  # on disk
_MAX_PATH_BYTES = 768  # S3 takes 1024, with the prefix
_MIN_AGE_CHECK_INTERVAL_MS = 1000


class OpenFiles:
    def __init__(
        self,
        task: TaskContext,
        staging: StagingStore,
        options: Options,
        publish: Callable[[list[FilePlan]], None],
    ) -> None:
        self._task, self._staging, self._publish = task, staging, publish
        self._undo = task.undo
        self._max_rows, self._max_bytes = options.max_rows, options.max_bytes
        self._max_age, self._max_open = (
            to_millis(options.max_age, "max_age"),
            options.max_open_files,
        )
        codec = f".{options.compression}" if options.compression else ""
        self._extension = f"{codec}.parquet".replace(".gzip", ".gz")
        self._files: dict[FileKey, StagedFile] = {}
        self._changed: dict[StagedFile, None] = {}  # since the last commit, or rolled back
        self._unsaved_bytes = 0
        self._timer = UndoableValue[Timer | None](task.undo, None)

    def resume(self, plans: Collection[FilePlan]) -> None:
        for plan in plans:
            self._files[_get_file_key(plan)] = StagedFile(plan, self._undo)
        self._set_timer(1)

    def add(self, file_key: FileKey, row: bytes) -> None:
        file, size = self._files.get(file_key) or self._open(file_key), len(row)
        file.unsaved.value.append(row)
        file.rows += 1
        file.size += size
        self._undo.append((file, size, None))
        self._changed[file] = None
        if file.size >= self._max_bytes:
            self._finish(file, "bytes")
        elif self._max_rows and file.rows >= self._max_rows:
            self._finish(file, "rows")
        self._unsaved_bytes += size
        if self._unsaved_bytes > CHUNK_BYTES:
            self._save_rows()

    def finish(self, reason: str, schemas: Collection[int] | None = None) -> None:
        for file in list(self._files.values()):
            if schemas is None or file.plan.schema in schemas:
                self._finish(file, reason)

    def save(self) -> None:
        """Call this before each commit. Plans follow their rows in the changelog, because without
        transactions a crash may keep only the start of a commit."""
        self._save_rows()
        finished = []
        for file in self._changed:
            if file.rows:
                plan = msgspec.structs.replace(file.plan, rows=file.rows, size=file.size)
                plan.chunk_count, plan.reason = file.chunk_count.value, file.reason.value
                self._staging.save_plan(plan)
                if plan.reason:
                    finished.append(plan)
        if finished:
            self._task.after_commit(partial(self._publish, sorted(finished, key=lambda p: p.id)))
        self._changed.clear()

    def undo(self, file_key: FileKey, file: StagedFile | None) -> None:
        if file is None:
            del self._files[file_key]
        else:
            self._files[file_key] = file

    def _save_rows(self) -> None:
        for file in self._changed:
            self._staging.save_rows(file)
        self._unsaved_bytes = 0

    def _open(self, file_key: FileKey) -> StagedFile:
        task, (topic, directory, schema) = self._task, file_key
        if len(self._files) >= self._max_open:
            self._finish(next(iter(self._files.values())), "open_files")
        id, name = self._staging.allocate_file_name(
            topic, task.partition, task.get_origin().record.offset
        )
        plan = FilePlan(id, topic, directory, name + self._extension, schema, task.wall_clock())
        path = plan.path.encode()
        if len(path) > _MAX_PATH_BYTES or max(map(len, path.split(b"/"))) > _MAX_NAME_BYTES:
            raise ValueError(
                f"the path of its file would be too long (the limits are {_MAX_PATH_BYTES} bytes, "
                f"and {_MAX_NAME_BYTES} for each name in it): partition by shorter values"
            )
        file = self._files[file_key] = StagedFile(plan, self._undo)
        self._undo.append((self, file_key, None))
        if self._timer.value is None:
            self._set_timer(1)
        return file

    def _finish(self, file: StagedFile, reason: str) -> None:
        file_key = _get_file_key(file.plan)
        self._undo.append((self, file_key, self._files.pop(file_key)))
        file.reason.set(reason)
        self._changed[file] = None
        self._task.request_commit()

    def _set_timer(self, min_delay_ms: int) -> None:
        """There is none while no file is open, since each tick costs a commit."""
        if self._timer.value:
            self._timer.value.cancel()
            self._timer.set(None)
        if self._files:
            due = min(file.plan.opened_at for file in self._files.values()) + self._max_age
            delay_ms = max(due - self._task.wall_clock(), min_delay_ms)
            self._timer.set(self._task.schedule(delay_ms, self._finish_expired, on_wall_clock=True))

    def _finish_expired(self, now: int) -> None:
        for file in list(self._files.values()):
            if file.plan.opened_at + self._max_age <= now:
                self._finish(file, "time")
        self._set_timer(min(_MIN_AGE_CHECK_INTERVAL_MS, self._max_age))


def _get_file_key(plan: FilePlan) -> FileKey:
    return plan.topic, plan.directory, plan.schema
