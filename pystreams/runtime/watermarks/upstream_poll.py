"""Computes watermarks from the offsets and metadata that upstream tasks have committed.

A poll reads the upstream commits, then the upstream high watermarks, then the high watermark of
each repartition partition. Past that offset, no record is older than the lowest progress of an
upstream partition that has unprocessed input. If the input is in order, a partition without any
can only receive later records, so it holds nothing back but its unemitted results.
"""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from pystreams.durations import END_OF_TIME, NO_TIME
from pystreams.record import TopicPartition
from pystreams.runtime.offset_metadata import OffsetMetadata, decode_metadata, get_clock_key
from pystreams.runtime.task.input_watermark import UpstreamProgress
from pystreams.runtime.watermarks.idle_timeout import compute_idle_limit
from pystreams.runtime.worker_context import WorkerContext
from pystreams.topology.timing import STREAM_CLOCK
from pystreams.transport.protocol import OffsetSpec

type HoldReason = Literal["lag", "open_transaction", "unemitted_results"]


class Holder(NamedTuple):
    """The upstream partition that determines a watermark."""

    timestamp: int
    partition: TopicPartition
    reason: HoldReason
    offset: int = 0  # committed


class PollResult(NamedTuple):
    progress: Mapping[str, UpstreamProgress]  # by repartition source
    holders: Mapping[str, Holder]  # by repartition source, unless upstream is flushed
    high_watermarks: Mapping[TopicPartition, int]
    # By sub-topology and clock key: the highest timestamp that the clock has seen in any task.
    max_seen: Mapping[tuple[int, str], int]


class _InputState(NamedTuple):
    offset: int
    has_lag: bool
    metadata: OffsetMetadata


async def poll_upstream(
    worker: WorkerContext,
    own_sources: Mapping[TopicPartition, str],
    suspects: Collection[TopicPartition],
) -> PollResult:
    """`own_sources` has this worker's partitions. `suspects` are checked for open transactions."""
    transport, layout, plan = worker.transport, worker.layout, worker.plan
    watched = worker.timing.watched.intersection(own_sources.values())
    upstream_sources = frozenset[str]().union(*(plan.upstream[source] for source in watched))
    upstream = {
        p: source for source in upstream_sources for p in layout.get_source_partitions(source)
    }
    clocked = (
        source
        for source in watched
        if worker.timing.clocks[plan.sub_topology_by_node[source].number]
    )
    siblings = {p: source for source in clocked for p in layout.get_source_partitions(source)}

    async def list_offsets(
        partitions: Collection[TopicPartition], spec: OffsetSpec
    ) -> dict[TopicPartition, int]:
        return await transport.list_offsets(partitions, spec) if partitions else {}

    committed = {}
    if watched:
        group = worker.config.application_id
        committed = await transport.fetch_committed_offsets(
            group, upstream | siblings, stable=False
        )
    # A commit is visible before its markers are written, so only the high watermark of a
    # repartition topic is sure to cover it. In a source topic, it includes open transactions.
    sources = {**upstream, **own_sources}
    ends = await list_offsets([p for p, s in sources.items() if s not in plan.writers], "end")
    if worker.stop_point:
        ends = {p: worker.stop_point.limit_offset(p, end) for p, end in ends.items()}
    ends |= await list_offsets([p for p, s in sources.items() if s in plan.writers], "end")
    starts = await list_offsets([p for p in upstream if p not in committed], "start")
    stable_offsets = await list_offsets([p for p in suspects if p in upstream], "stable")

    metadata = {
        partition: decode_metadata(entry.metadata) for partition, entry in committed.items()
    }
    states = {}
    for partition in upstream:
        offset = committed[partition].offset if partition in committed else starts[partition]
        has_lag = offset < ends[partition]
        states[partition] = _InputState(offset, has_lag, metadata.get(partition, OffsetMetadata()))
    progress: dict[str, UpstreamProgress] = {}
    holders: dict[str, Holder] = {}
    chain = watched | (upstream_sources & plan.writers.keys())
    for source in sorted(chain, key=lambda source: len(plan.upstream[source])):
        progress[source], holder = _compute_progress(worker, source, states, progress)
        if holder:
            state = states[holder.partition]
            if (
                state.has_lag
                and stable_offsets.get(holder.partition, state.offset + 1) <= state.offset
            ):
                holder = holder._replace(reason="open_transaction")
            holders[source] = holder._replace(offset=state.offset)
    max_seen: dict[tuple[int, str], int] = {}
    for partition, source in siblings.items():
        for clock_key, (seen, _) in metadata.get(partition, OffsetMetadata()).clocks.items():
            key = (plan.sub_topology_by_node[source].number, clock_key)
            max_seen[key] = max(max_seen.get(key, NO_TIME), seen)
    return PollResult(progress, holders, ends, max_seen)


def _compute_progress(
    worker: WorkerContext,
    source: str,
    states: Mapping[TopicPartition, _InputState],
    upstream_progress: Mapping[str, UpstreamProgress],
) -> tuple[UpstreamProgress, Holder | None]:
    """`upstream_progress` has the results of the repartition sources upstream of `source`."""
    busy_order_times: list[int] = []
    holders: list[Holder] = []
    max_order_time = max_timestamp = NO_TIME
    idle_limit, has_format_1_writers = END_OF_TIME, False
    plan = worker.plan
    for upstream_source in plan.writer_sources[source]:
        clocks = worker.timing.get_clocks_between(upstream_source, source)
        sinks = [s for s in plan.writers[source] if upstream_source in plan.reached_by[s]]
        before = upstream_progress.get(upstream_source)
        if before:
            idle_limit = min(idle_limit, before.idle_limit)
            has_format_1_writers |= before.has_format_1_writers
        for partition in worker.layout.get_source_partitions(upstream_source):
            _, has_lag, metadata = states[partition]
            has_format_1_writers |= metadata.has_format_1_records
            max_order_time = max(max_order_time, metadata.order_progress)
            max_timestamp = max(max_timestamp, metadata.progress)
            is_busy = has_lag or not metadata.is_flushed
            if is_busy or (before and not before.is_idle):
                busy_order_times.append(_get_order_progress(metadata, sinks))
            has_pending_input = is_busy or bool(before and not before.is_flushed)
            if has_pending_input:
                holders.append(Holder(metadata.progress, partition, "lag"))
            for spec in clocks:
                seen, time = metadata.clocks.get(get_clock_key(spec.name), (NO_TIME, NO_TIME))
                if spec.holds_back is None:
                    if spec.name == STREAM_CLOCK and time < seen:
                        holders.append(Holder(metadata.progress, partition, "unemitted_results"))
                    continue
                due_time = metadata.due_times.get(get_clock_key(spec.name), END_OF_TIME)
                has_results = spec.may_emit(seen, time, due_time)
                idle_limit = min(idle_limit, compute_idle_limit(spec, seen, time, due_time))
                # With one task per sub-topology, results are emitted in order of their due time.
                if (
                    (has_results and source in worker.timing.held_by_results)
                    or time < seen
                    or (has_pending_input and NO_TIME < seen >= time - spec.holds_back)
                ):
                    reason: HoldReason = "lag" if is_busy else "unemitted_results"
                    is_exact = spec.has_timers and time >= seen
                    held_at = due_time if is_exact else time - spec.holds_back
                    holders.append(Holder(held_at, partition, reason))
    holder = min(holders, default=None)
    progress = UpstreamProgress(
        min(busy_order_times, default=max_order_time),
        min(holder.timestamp, max_timestamp) if holder else max_timestamp,
        not busy_order_times,
        holder is None,
        idle_limit,
        has_format_1_writers,
    )
    return progress, holder


def _get_order_progress(metadata: OffsetMetadata, sinks: Collection[str]) -> int:
    """A task with deferred work commits no progress, but a sink's order time never decreases. So
    the pages of a large emission are released as they are committed."""
    if metadata.is_flushed:
        return metadata.order_progress
    return min(metadata.sink_order_times.get(get_clock_key(sink), NO_TIME) for sink in sinks)
