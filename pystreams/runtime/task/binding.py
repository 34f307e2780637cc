"""Binds a sub-topology's nodes, once per task, into functions that call each other."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

from pystreams.operators.asynchronous import AsyncStep
from pystreams.operators.base import Forward, Operator, OperatorBinding, Step
from pystreams.operators.batch import BatchStep
from pystreams.operators.copying import create_fork
from pystreams.operators.delayed_join import DelayedJoin
from pystreams.record import Headers
from pystreams.runtime.task.backfill import Backfill
from pystreams.runtime.task.error_handler import set_operator_name
from pystreams.runtime.task.mirror_backfill import MirrorBackfill
from pystreams.runtime.task.order_time import SinkOrderTime, stamp_order_time
from pystreams.runtime.task.origin_header import add_origin_header
from pystreams.runtime.task.processor_context import InternalProcessorContext
from pystreams.runtime.worker_context import WorkerContext
from pystreams.sinks.operators import TableChanges
from pystreams.topology.batching import can_batch_results
from pystreams.topology.downstream_lookups import find_downstream_lookup_stores
from pystreams.topology.encoded_values import describe_output, find_encoded_input
from pystreams.topology.graph import Node
from pystreams.topology.plan import SubTopology
from pystreams.topology.rollback_scope import find_stores_written_with, is_overtaken
from pystreams.topology.timing import STREAM_CLOCK

log = logging.getLogger(__name__)


def bind_operators(
    worker: WorkerContext,
    sub_topology: SubTopology,
    context: InternalProcessorContext,
    sink_order_times: Mapping[str, SinkOrderTime],
    backfill: Backfill,
    mirrors: MirrorBackfill,
) -> dict[str, Forward]:
    """Return each source node's entry point."""
    plan = worker.plan
    children_of = plan.children
    steps: dict[str, Step] = {}
    outputs = {node.name: describe_output(plan, node) for node in sub_topology.nodes}
    for node in reversed(sub_topology.nodes):
        children = [child for child in children_of[node.name] if not child.takes_late]
        edges = {
            child.name: backfill.wrap_edge(node.name, child.name, steps[child.name])
            for child in children_of[node.name]
        }
        late = [(edges[child.name], False) for child in children_of[node.name] if child.takes_late]
        results = [(edges[child.name], child.operator.only_reads) for child in children]
        binding = OperatorBinding(
            node.name,
            context,
            node.stores,
            forward=create_fork(results, updates=node.operator.emits_updates),
            children={child.name: edges[child.name] for child in children},
            forward_late=create_fork(late, updates=False),
            send_old_values=any(child.operator.reads_old for child in children),
            encoded_input=find_encoded_input(plan, node, outputs),
            encoded_output=outputs[node.name],
            can_batch_results=partial(_can_batch_results, worker, node, backfill),
            add_key_read=partial(context.prefetcher.add_read, plan, node),
        )
        operator = _inline_if_required(worker, node)
        if isinstance(operator, DelayedJoin):
            stores = find_downstream_lookup_stores(plan, node)
            operator = replace(operator, downstream_stores=stores)
        if isinstance(operator, TableChanges):
            mirrors.bind(operator, binding)
        if worker.config.tracing and not sub_topology.is_global:
            from pystreams.runtime.task.tracing import add_tracing

            operator, binding = add_tracing(operator, binding, context)
        step = set_operator_name(operator.bind(binding), node.name)
        for action in context.pre_commit_actions:  # async steps wait in these; names are set once
            set_operator_name(action, node.name)
        if worker.config.may_dead_letter and (sink := plan.sinks.get(node.name)) and sink.internal:
            destination = context.get_destination(sink.topic, internal=True)
            topics = frozenset(worker.layout.repartitions.values())
            step = add_origin_header(step, context, destination.max_record_bytes, topics)
        if node.name in sink_order_times:
            step = stamp_order_time(step, context, sink_order_times[node.name])
        if node.name in sub_topology.sources:
            step = backfill.wrap_source(node.name, step, context)
        steps[node.name] = step
    context.start_actions.reverse()  # upstream first
    context.time_actions.reverse()
    context.pre_commit_actions.reverse()
    if STREAM_CLOCK in context.clocks:
        return {name: _track_stream_time(steps[name], context) for name in sub_topology.sources}
    return {name: steps[name] for name in sub_topology.sources}


def _can_batch_results(worker: WorkerContext, node: Node, backfill: Backfill) -> bool:
    """Spans and backfills tie each result to the record that caused it."""
    return not (worker.config.tracing or backfill.has_work) and can_batch_results(worker.plan, node)


def _inline_if_required(worker: WorkerContext, node: Node) -> Operator:
    """A step that defers its results runs inline if another branch could overtake them, or if a
    skipped record would leave state behind."""
    operator = node.operator
    if not isinstance(operator, AsyncStep | BatchStep):
        return operator
    if is_overtaken(worker.plan, node):
        reason = "its results keep their order with the other branch that reaches the same state"
    elif worker.config.on_error != "fail" and (
        stores := find_stores_written_with(worker.plan, node)
    ):
        reason = f"on_error can roll a rejected record back from the stores {', '.join(stores)}"
    else:
        return operator
    _warn_inline(node.name, reason)
    return replace(operator, is_inline=True)


@cache  # once, not for each task
def _warn_inline(operator: str, reason: str) -> None:
    log.warning(
        "Step %s makes one call at a time, for one record, so that %s. For concurrent calls or "
        "larger batches, put repartition() before the step.",
        operator,
        reason,
    )


def _track_stream_time(forward: Forward, context: InternalProcessorContext) -> Forward:
    clock, punctuations = context.clocks[STREAM_CLOCK], context.stream_time_punctuations
    next_due_time = punctuations.next_due_time

    def process(key: object, value: object, timestamp: int, headers: Headers) -> None:
        clock.observe(timestamp)
        forward(key, value, timestamp, headers)
        if clock.time >= next_due_time.value:
            punctuations.punctuate(clock.time)

    return process
