"""The error policy: fail, skip or dead-letter a record whose processing raised."""

import contextlib
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from types import FunctionType

from pystreams import errors
from pystreams.config import ERROR_POLICY_RULE, DeadLetter, ErrorPolicy, is_error_policy
from pystreams.error_context import ErrorContext
from pystreams.errors import MissingTopicError, ProcessingError
from pystreams.operators.base import Origin, is_record_error
from pystreams.operators.source_sink import count_header_bytes, create_too_large_error
from pystreams.partitioning import murmur2
from pystreams.record import Outgoing, remove_internal_headers
from pystreams.runtime.task.origin_header import find_upstream_origin
from pystreams.runtime.worker_context import WorkerContext

# The share of rejected records is checked after every this many rejections.
REJECTIONS_PER_CHECK = 1000
ERROR_HEADER_PREFIX = "__streams.errors."
_MAX_HEADER_LENGTH = 8192
OPERATOR_QUALNAME = "<operator>"
# A sink's error also passes through a future and a context manager.
_RUNTIME_PATHS = (
    str(Path(errors.__file__).parent),
    str(Path(futures.__file__).parent),
    contextlib.__file__,
)


def set_operator_name[F: Callable[..., object]](step: F, name: str) -> F:
    """Put an operator's name on its function, where tracebacks show it at no cost per record."""
    if (
        isinstance(step, FunctionType)
        and step.__closure__
        and step.__code__.co_qualname != OPERATOR_QUALNAME
    ):
        step.__code__ = step.__code__.replace(co_name=name, co_qualname=OPERATOR_QUALNAME)
    return step


class RecordErrorHandler:
    """Applies the error policy for one task."""

    def __init__(
        self,
        worker: WorkerContext,
        emit: Callable[[Outgoing], None] | None,
        get_processed_count: Callable[[], int],
    ) -> None:
        """Without `emit`, dead letters are only logged."""
        self._worker = worker
        self._emit = emit
        self._get_processed_count = get_processed_count
        self._rejected_count = 0
        self._processed_at_check = 0

    def handle(self, error: Exception, operator: str, origin: Origin) -> None:
        """Skip or dead-letter a record that has just been rolled back, or raise."""
        config = self._worker.config
        if not is_record_error(error):
            raise error
        operator = _find_raising_operator(error) or operator
        policy = self._choose_policy(error, operator, origin)
        if policy == "fail":
            remedy = "Fix the cause, or set on_error='skip' or DeadLetter(topic) to get past it."
            if not (self._worker.intervals.is_local or origin.is_emission):
                record = origin.record
                location = f"{record.topic}:{record.partition}:{record.offset}"
                remedy += f" To drop only this record, run `pystreams skip {location}`."
            raise _build_processing_error(error, operator, origin, remedy) from error
        self._rejected_count += 1
        if self._rejected_count == REJECTIONS_PER_CHECK:
            processed = self._get_processed_count() - self._processed_at_check
            self._rejected_count, self._processed_at_check = 0, self._get_processed_count()
            if min(REJECTIONS_PER_CHECK / max(processed, 1), 1) > config.max_rejected_share:
                remedy = (
                    f"That makes {REJECTIONS_PER_CHECK} rejections in {processed} records: "
                    "fix the cause, or raise max_rejected_share."
                )
                raise _build_processing_error(error, operator, origin, remedy) from error
        if isinstance(policy, DeadLetter) and self._emit:
            self._worker.metrics.dead_letter_topics.add(policy.topic)
            origin, extra_fields = self._resolve_upstream(origin)
            self._emit(self._build_dead_letter(policy.topic, error, operator, origin, extra_fields))
        message = "%s rejected %s: %s"
        details = (operator, _describe_origin(origin), _summarize_error(error))
        self._worker.metrics.warn("rejected_records", operator, message, *details)

    def _choose_policy(self, error: Exception, operator: str, origin: Origin) -> ErrorPolicy:
        on_error = self._worker.config.on_error
        if not callable(on_error):
            return on_error
        upstream, _ = self._resolve_upstream(origin)
        record = upstream.record
        context = ErrorContext(
            error=error,
            operator=operator,
            topic=record.topic,
            partition=record.partition,
            offset=-1 if upstream.is_emission else record.offset,
            timestamp=record.timestamp,
            key=record.key,
            value=record.value,
            headers=remove_internal_headers(record.headers),
        )
        try:
            policy = on_error(context)
        except Exception as policy_error:
            if not is_record_error(policy_error):
                raise
            remedy = "\n".join(
                [f"on_error raised {policy_error!r}:", *_format_raising_frame(policy_error)]
            )
            raise _build_processing_error(error, operator, origin, remedy) from policy_error
        if problem := self._find_policy_problem(policy):
            remedy = f"on_error returned {policy!r}, but {problem}."
            raise _build_processing_error(error, operator, origin, remedy) from error
        return policy

    def _find_policy_problem(self, policy: object) -> str | None:
        if not is_error_policy(policy):
            return f"must return {ERROR_POLICY_RULE}"
        if isinstance(policy, DeadLetter):
            if policy.topic in self._worker.layout.external:
                return "the app reads that topic, so the record would come back"
            try:
                self._worker.destinations.get(policy.topic)
            except MissingTopicError as error:
                return str(error)
        return None

    def _resolve_upstream(self, origin: Origin) -> tuple[Origin, dict[str, str]]:
        """Return the origin of a repartition record, and the error headers that say so."""
        record = origin.record
        is_repartitioned = record.topic in self._worker.layout.repartitions.values()
        if origin.is_emission or not is_repartitioned:
            return origin, {}
        upstream, has_content = find_upstream_origin(record) or (origin, False)
        fields = {"repartition": f"{record.topic}:{record.partition}:{record.offset}"}
        return upstream, fields if has_content else fields | {"input_omitted": "true"}

    def _build_dead_letter(
        self,
        topic: str,
        error: Exception,
        operator: str,
        origin: Origin,
        extra_fields: dict[str, str],
    ) -> Outgoing:
        record, destination = origin.record, self._worker.destinations.get(topic)
        texts = {
            "exception": f"{type(error).__module__}.{type(error).__qualname__}",
            "message": str(error)[:_MAX_HEADER_LENGTH],
            "stacktrace": "".join(traceback.format_exception(error))[-_MAX_HEADER_LENGTH:],
            "topic": record.topic,
            "partition": str(record.partition),
            "offset": "-1" if origin.is_emission else str(record.offset),
            "operator": operator,
            **extra_fields,
        }
        source = self._worker.topics.existing.get(record.topic)
        if source and source.partitions > 1:  # for a replay after partitions are added
            texts["partition_count"] = str(source.partitions)
        for source_topic, requeue_topic in self._worker.layout.requeues.items():
            if requeue_topic == record.topic:
                texts["requeued_from"] = source_topic
        short_texts = texts | {"message": texts["message"][:200], "stacktrace": ""}
        for fields in (texts, short_texts):
            headers = remove_internal_headers(record.headers)
            headers += [
                (ERROR_HEADER_PREFIX + n, t.encode(errors="replace")) for n, t in fields.items()
            ]
            size = len(record.key or b"") + len(record.value or b"") + count_header_bytes(headers)
            if size <= destination.max_record_bytes:
                break
        else:
            cause = create_too_large_error(size, destination)
            remedy = f"Its dead letter cannot be written either: {cause}."
            raise _build_processing_error(error, operator, origin, remedy) from error
        count = len(destination.partitions)
        number = record.offset % count if record.key is None else murmur2(record.key, count)
        # The timestamp may be what was wrong, and brokers refuse impossible ones.
        now = self._worker.wall_clock()
        timestamp = record.timestamp if 0 <= record.timestamp <= now else now
        return destination.partitions[number], timestamp, record.key, record.value, headers


def _build_processing_error(
    error: Exception, operator: str, origin: Origin, remedy: str
) -> ProcessingError:
    record = origin.record
    lines = [
        f"operator {operator!r} failed on {_describe_origin(origin)}: {_summarize_error(error)}"
    ]
    lines += [*_format_raising_frame(error), f"Nothing past it was committed. {remedy}"]
    return ProcessingError(
        "\n".join(lines),
        operator=operator,
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
    )


def _describe_origin(origin: Origin) -> str:
    record = origin.record
    location = f"topic {record.topic!r}, partition {record.partition}, offset {record.offset}"
    return (
        f"the result due at time {record.timestamp}, at {location}"
        if origin.is_emission
        else location
    )


def _summarize_error(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:_MAX_HEADER_LENGTH]}"


def _find_raising_operator(error: Exception) -> str | None:
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    return next(
        (code.co_name for code in reversed(codes) if code.co_qualname == OPERATOR_QUALNAME), None
    )


def _format_raising_frame(error: BaseException) -> list[str]:
    lines = format_user_frame(traceback.extract_tb(error.__traceback__))
    return lines or (_format_raising_frame(error.__cause__) if error.__cause__ else [])


def format_user_frame(frames: Sequence[traceback.FrameSummary]) -> list[str]:
    """Return the innermost frame of user code, or else the outermost of a library, as lines."""
    external_frames = [frame for frame in frames if not frame.filename.startswith(_RUNTIME_PATHS)]
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    user_frames = [frame for frame in external_frames if not frame.filename.startswith(libraries)]
    if not external_frames:
        return []
    frame = user_frames[-1] if user_frames else external_frames[0]
    return [f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}', f"    {frame.line}"]
