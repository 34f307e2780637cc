"""The dependencies that a worker's components share."""

from asyncio import AbstractEventLoop
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pystreams.config import Config
from pystreams.record import TopicPartition
from pystreams.runtime.intervals import RuntimeIntervals
from pystreams.runtime.metrics import Metrics
from pystreams.runtime.sink_threads import SinkThreads
from pystreams.runtime.stop_offsets import StopPoint
from pystreams.runtime.topics.destinations import DestinationCache
from pystreams.runtime.topics.meta_topic import OffsetBackup
from pystreams.runtime.topics.metadata_cache import TopicMetadataCache
from pystreams.topology.layout import Layout
from pystreams.topology.plan import Plan
from pystreams.topology.timing import Timing
from pystreams.transport.protocol import Transport


@dataclass(frozen=True, eq=False, kw_only=True)
class WorkerContext:
    """Valid for one layout. The worker replaces it when topics or partitions are added."""

    config: Config
    plan: Plan
    timing: Timing
    layout: Layout
    planned_at: float  # epoch seconds; in a rolling upgrade, the newest layout gets the tasks
    transport: Transport
    topics: TopicMetadataCache
    destinations: DestinationCache
    offset_backup: OffsetBackup
    stop_point: StopPoint | None  # None without `stop_at`
    skip_list: Mapping[TopicPartition, Collection[int]]  # offsets marked by `pystreams skip`
    needs_migration: bool  # the stored data has an older format, so no task may run
    state_directory: Path | None  # None if state is kept in memory
    intervals: RuntimeIntervals
    metrics: Metrics
    wall_clock: Callable[[], int]
    get_event_loop: Callable[[], AbstractEventLoop]  # for users' coroutines
    sink_threads: SinkThreads
