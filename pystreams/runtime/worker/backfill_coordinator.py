"""Ends a run with `stop_at`, once no task of any worker has anything left to do.

Workers poll the group's commits. When those show that all input is processed, each worker waits
until its tasks have reacted to that state, then commits a `Barrier` with its digest. The barrier is
passed when every partition has committed it, and the digest is still current. With
`close_windows`, a barrier also separates each end-of-input step from the next.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Collection, Mapping
from time import monotonic
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from pystreams.runtime.offset_metadata import Barrier, decode_metadata
from pystreams.runtime.snapshot import BackfillProgress
from pystreams.runtime.stop_offsets import StopPoint
from pystreams.runtime.task.stream_task import StreamTask
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.end_of_input import list_end_of_input_steps
from pystreams.transport.protocol import Job

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.1


class _GroupState(NamedTuple):
    remaining: Mapping[str, int]  # offsets, by input topic
    digest: str | None  # of all commits; None unless all input is processed
    barriers: Collection[Barrier | None]  # those that the input partitions have committed


class BackfillCoordinator:
    def __init__(self, worker: WorkerContext, stop_point: StopPoint) -> None:
        self._worker, self._stop_point = worker, stop_point
        self._steps = list_end_of_input_steps(worker.plan) if worker.config.close_windows else []
        self._step_count = 0  # of the steps that all tasks may run
        self._task_step_counts = WeakKeyDictionary[StreamTask, int]()
        self._job: Job[_GroupState] | None = None
        self._polled_at = 0.0
        self._digest: str | None = None
        self._digest_seen_at = 0.0
        self._totals: Counter[str] = Counter()
        self.progress: tuple[BackfillProgress, ...] = ()  # replaced whole, for other threads
        self.is_finished = False

    def poll(self) -> None:
        """Start a poll if one is due, and apply the result of one that has ended."""
        agreed = self._stop_point.agreed
        if agreed is None or agreed.offsets is None:
            return
        if self._job is None and monotonic() - self._polled_at >= _POLL_INTERVAL_SECONDS:
            self._polled_at = monotonic()
            self._job = self._worker.transport.start(self._fetch_group_state())
        if self._job is not None and self._job.done():
            job, self._job = self._job, None
            self._apply_group_state(job.result(), agreed.run_id)

    def advance_idle_tasks(
        self, tasks: Collection[StreamTask], watermarks_polled_at: float
    ) -> None:
        """Call this when no task has work. `watermarks_polled_at` is when the poll began whose
        watermarks they have applied."""
        agreed = self._stop_point.agreed
        if agreed is None or self._digest is None or watermarks_polled_at < self._digest_seen_at:
            return
        for task in tasks:
            if (step_count := self._task_step_counts.get(task, 0)) < self._step_count:
                self._task_step_counts[task] = step_count + 1
                task.run_end_of_input_step(self._steps[step_count])
            else:
                task.set_barrier(Barrier(agreed.run_id, self._step_count, self._digest))

    def close(self) -> None:
        if self._job is not None:
            self._job.cancel()

    def _apply_group_state(self, state: _GroupState, run_id: str) -> None:
        self._totals |= Counter(state.remaining)
        self.progress = tuple(
            BackfillProgress(topic, total - state.remaining.get(topic, 0), total)
            for topic, total in self._totals.items()
        )
        if state.digest != self._digest:
            self._digest, self._digest_seen_at = state.digest, monotonic()
        reached = (each.step_count for each in state.barriers if each and each.run_id == run_id)
        self._step_count = max([self._step_count, *reached])
        if state.digest and state.barriers == {Barrier(run_id, self._step_count, state.digest)}:
            if self._step_count < len(self._steps):
                self._step_count += 1
            elif not self.is_finished:
                log.info("all input up to stop_at has been processed")
                self.is_finished = True

    async def _fetch_group_state(self) -> _GroupState:
        worker = self._worker
        layout, transport = worker.layout, worker.transport
        sources = {p: s for task in layout.tasks for p, s in layout.get_inputs(task).items()}
        # The commits first: the high watermarks then cover all that those have written.
        group = worker.config.application_id
        committed = await transport.fetch_committed_offsets(group, sources, stable=False)
        ends = await transport.list_offsets(sources, "end")
        remaining: Counter[str] = Counter()
        is_drained, barriers, digest = len(committed) == len(sources), set(), hashlib.blake2b()
        for partition, (offset, text, _) in sorted(committed.items()):
            end, metadata = ends[partition], decode_metadata(text)
            if sources[partition] not in worker.plan.writers:
                end = self._stop_point.limit_offset(partition, end)
                remaining[partition.topic] += max(end - offset, 0)
            is_drained &= offset >= end and metadata.is_flushed
            barriers.add(metadata.barrier)
            metadata.barrier, metadata.changelogs = None, {}  # both change without any work
            digest.update(msgspec.json.encode((offset, metadata)))
        return _GroupState(remaining, digest.hexdigest()[:12] if is_drained else None, barriers)
