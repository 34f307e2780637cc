"""OpenTelemetry spans. Imported and bound only with `tracing=True`.

The trace context travels in a record's headers, so it follows the record through every buffer,
async step and topic that keeps them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry import context, propagate, trace

from pystreams.operators.asynchronous import AsyncStep
from pystreams.operators.base import Forward, Operator, OperatorBinding
from pystreams.operators.batch import BatchStep
from pystreams.operators.source_sink import Source
from pystreams.record import Headers
from pystreams.runtime.task.processor_context import InternalProcessorContext

_FLUSH_TIMEOUT_MS = 5000

_tracer = trace.get_tracer("pystreams")


def add_tracing(
    operator: Operator, binding: OperatorBinding, task: InternalProcessorContext
) -> tuple[Operator, OperatorBinding]:
    """Return the operator and binding to use instead of these."""
    if isinstance(operator, Source):
        return operator, replace(binding, forward=_trace_source(binding.forward, task))
    if isinstance(operator, AsyncStep):
        settings = replace(operator.settings, open_span=partial(_trace_call, binding.name))
        operator = replace(operator, settings=settings)
    if isinstance(operator, AsyncStep | BatchStep):
        binding = replace(binding, forward=_resume_trace(binding.forward))
    return operator, binding


def flush_spans() -> None:
    """A forked worker exits without the `atexit` handler in which the SDK would do this."""
    if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        force_flush(_FLUSH_TIMEOUT_MS)


def _trace_source(forward: Forward, task: InternalProcessorContext) -> Forward:
    """Process each record in a span, and replace the record's trace context with that span's."""

    def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
        topic, partition = task.input_partition
        attributes: dict[str, str | int] = {
            "messaging.system": "kafka",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.consumer.group.name": task.application_id,
            "messaging.destination.name": topic,
            "messaging.destination.partition.id": str(partition),
            "messaging.kafka.offset": task.raw.offset,
        }
        with (
            _attach_context(headers),
            _tracer.start_as_current_span(
                f"process {topic}", kind=trace.SpanKind.CONSUMER, attributes=attributes
            ),
        ):
            forward(key, value, timestamp, _inject_context(headers))

    return process


def _resume_trace(forward: Forward) -> Forward:
    """Restore the trace context of a record that an operator forwards later."""

    def process(key: Any, value: Any, timestamp: int, headers: Headers) -> None:
        with _attach_context(headers):
            forward(key, value, timestamp, headers)

    return process


@contextmanager
def _trace_call(operator: str, headers: Headers) -> Iterator[None]:
    """Run one attempt of an async step in a span."""
    with _attach_context(headers), _tracer.start_as_current_span(operator):
        yield


@contextmanager
def _attach_context(headers: Headers) -> Iterator[None]:
    carrier = {name: value.decode(errors="replace") for name, value in headers if value is not None}
    token = context.attach(propagate.extract(carrier, context.Context()))
    try:
        yield
    finally:
        context.detach(token)


def _inject_context(headers: Headers) -> Headers:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    others = [header for header in headers if header[0] not in carrier]
    return [*others, *((name, value.encode()) for name, value in carrier.items())]
