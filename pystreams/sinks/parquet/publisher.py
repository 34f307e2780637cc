"""Turning committed plans into files, in order and in steps between which the task commits."""

import logging
import tempfile
from collections import deque
from collections.abc import Generator, Iterable

from pystreams.errors import ConfigError, UnavailableError
from pystreams.operators.base import TaskContext
from pystreams.sinks.parquet.evolution import SchemaEvolution
from pystreams.sinks.parquet.file_builder import FileBuilder
from pystreams.sinks.parquet.file_system import FileSystem
from pystreams.sinks.parquet.options import Options
from pystreams.sinks.parquet.staging import FilePlan, StagingStore

log = logging.getLogger(__name__)


class Publisher:
    """Any owner of the task, even a former one, makes the same file of a committed plan."""

    def __init__(
        self,
        task: TaskContext,
        staging: StagingStore,
        evolution: SchemaEvolution,
        file_system: FileSystem,
        options: Options,
    ) -> None:
        self._task, self._staging, self._evolution = task, staging, evolution
        self._file_system, self._options = file_system, options
        self._queue: deque[FilePlan] = deque()
        self._generator: Generator[UnavailableError | None] | None = None
        task.on_close(self._close)

    def add(self, plans: Iterable[FilePlan]) -> None:
        was_idle = not self._queue
        self._queue.extend(plans)
        if was_idle:
            self._schedule_next_step()

    def _schedule_next_step(self) -> None:
        if self._queue:
            self._task.defer(self._step, holds_time=False)

    def _step(self) -> None:
        """If this raises, the task calls it again."""
        plan = self._queue[0]
        if plan.is_published or self._advance(plan):
            if rest := self._staging.delete_page(plan):
                self._queue[0] = rest
            else:
                self._queue.popleft()
        self._schedule_next_step()

    def _advance(self, plan: FilePlan) -> bool:
        """Return True once the file is published."""
        generator, self._generator = self._generator or self._publish(plan), None
        try:
            outage = next(generator)
        except StopIteration:
            return True
        except OSError as error:
            raise UnavailableError(
                f"cannot build {plan.name} in the temporary directory ({error}): "
                "free some space there, or set TMPDIR"
            ) from error
        self._generator = generator
        if outage:
            raise outage
        return False

    def _publish(self, plan: FilePlan) -> Generator[UnavailableError | None]:
        """Yields an outage rather than raising it, to keep what it has built."""
        builder, url = FileBuilder(plan, self._evolution, self._options), self._file_system.url
        with tempfile.TemporaryFile() as content:
            yield from builder.write_row_groups(self._staging.read_rows(plan), content)
            while True:
                content.seek(0)
                try:
                    has_same_content = self._file_system.publish(plan.path, content, builder.digest)
                    break
                except UnavailableError as error:
                    yield error
        if not has_same_content:
            raise ConfigError(
                f"{url}/{plan.path} exists and has other rows: it is from another app, or from "
                "before this one was reset. Move the old files away; the new rows are kept "
                "until then"
            )
        self._task.count("parquet_rotations", plan.reason or "")
        if builder.dropped:
            columns = ", ".join(sorted(builder.dropped))
            message = "%s/%s lacks columns that its rows had, as FORWARD compatibility asks: %s"
            log.warning(message, url, plan.path, columns)

    def _close(self) -> None:
        if self._generator:
            self._generator.close()
