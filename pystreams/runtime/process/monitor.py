"""Watches a worker from other threads. The status, metrics, health checks and log all use it."""

import logging
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from pystreams.runtime.metrics import clean_message
from pystreams.runtime.monitoring import history
from pystreams.runtime.monitoring.history import History
from pystreams.runtime.monitoring.lag import measure_lag, sum_lag
from pystreams.runtime.monitoring.stack_sampler import StackSampler
from pystreams.runtime.monitoring.status import Problem, Status, add_stores, add_tasks
from pystreams.runtime.monitoring.store_sizes import StoreSizeEstimator
from pystreams.runtime.process.runner import WorkerRunner
from pystreams.runtime.process.shared_state import SharedWorkerState
from pystreams.runtime.snapshot import HealthState
from pystreams.runtime.task.error_handler import format_user_frame
from pystreams.topology.plan import Plan

log = logging.getLogger(__name__)

OUTAGE_REPORT_SECONDS = 5  # shorter ones are routine, such as a leader election
BLOCKED_REPORT_SECONDS = 10
_CHECK_INTERVAL_SECONDS = 0.5
_SAMPLE_INTERVAL_SECONDS = 0.023  # not a divisor of common timer intervals
_LOG_INTERVAL_SECONDS = 60


class WorkerMonitor:
    """The public methods are safe from any thread."""

    def __init__(
        self, plan: Plan, runner: WorkerRunner, get_shared_state: Callable[[], SharedWorkerState]
    ) -> None:
        self._plan = plan
        self._runner = runner
        self._get_shared_state = get_shared_state
        self._size_estimator = StoreSizeEstimator(plan.graph.stores)
        self._size_estimator_lock = threading.Lock()
        self._worker_index = 0
        self._run_id = ""
        self._sampler = StackSampler(thread_id=0)
        self._history = History(monotonic())
        self._logged_at: dict[str, float] = {}  # by the kind of each ongoing problem
        self._repartition_topics: frozenset[str] = frozenset()
        self.stuck_after: timedelta | None = None  # by default `outage_timeout`
        self.is_served = False  # only then does it sample the stack and keep a history
        self.failure = ""

    @contextmanager
    def watch_current_thread(self, worker_index: int) -> Iterator[None]:
        self._worker_index, self._run_id = worker_index, uuid.uuid4().hex
        self._sampler, self._history = StackSampler(threading.get_ident()), History(monotonic())
        stopped = threading.Event()
        jobs = {
            "health": (self._check_health, _CHECK_INTERVAL_SECONDS),
            "sampler": (self._sampler.sample, _SAMPLE_INTERVAL_SECONDS),
            "history": (self._add_history_point, history.INTERVAL_SECONDS),
        }

        def repeat(name: str) -> None:
            job, interval = jobs[name]
            # A web app may be created after the worker has started.
            while not stopped.wait(interval if name == "health" or self.is_served else 1):
                try:
                    if name == "health" or self.is_served:
                        job()
                except Exception:  # or the reports would silently stop changing
                    log.exception("the %s thread failed, and will run again", name)

        for name in jobs:
            threading.Thread(
                target=repeat, args=(name,), name=f"pystreams-{name}", daemon=True
            ).start()
        try:
            yield
        finally:
            stopped.set()

    def get_instance_health(self) -> HealthState:
        """Return the worst state of this instance's workers."""
        return self._get_shared_state().get_instance_health(self._stuck_after_seconds)

    def collect_status(self, *, includes_group: bool = True) -> Status:
        """Block for up to a second if the broker is slow."""
        shared_state, metrics, now = self._get_shared_state(), self._runner.metrics, monotonic()
        problems = self._find_problems()
        status = Status(
            run_id=self._run_id,
            state=shared_state.get_worker_health(self._worker_index, self._stuck_after_seconds),
            paused=shared_state.paused,
            taken_at=now,
            problems=problems,
            counters=self._get_counters(),
            histograms=metrics.get_histograms(),
            warnings=metrics.get_warnings(),
            rates=self._history.get_rates(now, self._get_rate_counters()),
            history=self._history.get_points(),
        )
        if snapshot := self._runner.get_snapshot():
            add_tasks(status, snapshot, includes_group=includes_group)
            with self._size_estimator_lock:
                add_stores(status, snapshot, self._size_estimator)
        return status

    @property
    def _stuck_after_seconds(self) -> float:
        return (self.stuck_after or self._runner.config.outage_timeout).total_seconds()

    def _get_counters(self) -> dict[str, dict[str, float]]:
        totals = self._runner.metrics.get_totals().items()
        return {**{name: {**counts} for name, counts in totals}, **self._sampler.get_totals()}

    def _get_rate_counters(self) -> dict[str, dict[str, float]]:
        """Add `input` and `output`, without internal topics and dead letters, and each histogram's
        `_sum` and `_count`."""
        if snapshot := self._runner.get_snapshot():
            self._repartition_topics = frozenset(snapshot.context.layout.repartitions.values())
        excluded_topics = self._repartition_topics | self._runner.metrics.dead_letter_topics
        counters = self._get_counters()
        counters["input"] = {
            source: count
            for source, count in counters["read_records"].items()
            if source not in self._plan.writers
        }
        produced = counters["produced_records"].items()
        counters["output"] = {
            "topics": sum(count for topic, count in produced if topic not in excluded_topics),
            "sinks": sum(counters["sink_records"].values()),
        }
        for name, by_label in self._runner.metrics.get_histograms().items():
            counters[f"{name}_sum"] = {label: h.sum for label, h in by_label.items()}
            counters[f"{name}_count"] = {label: sum(h.counts) for label, h in by_label.items()}
        return counters

    def _add_history_point(self) -> None:
        snapshot = self._runner.get_snapshot()
        by_task = measure_lag(snapshot, snapshot.context.layout.tasks) if snapshot else {}
        group_lag = sum_lag([each for inputs in by_task.values() for each in inputs])
        self._history.add(monotonic(), self._get_rate_counters(), group_lag)

    def _find_problems(self) -> list[Problem]:
        """Also publishes whether there is an outage, so that the state agrees with the result."""
        shared_state, index = self._get_shared_state(), self._worker_index
        problems = self._find_outages()
        shared_state.record_outage(index, bool(problems))
        state = shared_state.get_worker_health(index, self._stuck_after_seconds)
        seconds = shared_state.get_heartbeat_age(index)
        if state in ("failed", "stopped"):
            return [Problem("failed", clean_message(self.failure), seconds)] if self.failure else []
        if state == "stuck":
            return [Problem("stuck", self._describe_stack(), seconds)]
        if seconds > BLOCKED_REPORT_SECONDS and not problems:
            return [Problem("blocked", self._describe_stack(), seconds)]
        return problems

    def _find_outages(self) -> list[Problem]:
        transport, snapshot = self._runner.transport, self._runner.get_snapshot()
        outages = {
            "Kafka is unavailable": transport.get_outage() if transport else None,
            "Processing is paused, and will be retried": (
                min(snapshot.get_task_outages(), default=None) if snapshot else None
            ),
        }
        return [
            Problem("unavailable", clean_message(f"{title}: {outage.reason}"), seconds)
            for title, outage in outages.items()
            if outage and (seconds := monotonic() - outage.began_at) >= OUTAGE_REPORT_SECONDS
        ]

    def _describe_stack(self) -> str:
        counter, label = self._sampler.get_location()
        if counter != "operator_seconds":
            return f"The processing loop is blocked in the runtime (activity={label})"
        stack = traceback.extract_stack(self._sampler.get_frame())
        # Only the frames below the operator, since the user's code also starts the app.
        start = max((i for i, frame in enumerate(stack) if frame.name == label), default=0)
        lines = [f"Operator {label!r} has not returned", *format_user_frame(stack[start:])]
        return clean_message("\n".join(lines))

    def _check_health(self) -> None:
        problems, now = self._find_problems(), monotonic()
        application_id = self._runner.config.application_id
        if self._logged_at and not problems:
            log.info("%s has recovered from being %s", application_id, ", ".join(self._logged_at))
        self._logged_at = {p.kind: self._logged_at.get(p.kind, float("-inf")) for p in problems}
        for problem in problems:
            if now - self._logged_at[problem.kind] >= _LOG_INTERVAL_SECONDS:
                self._logged_at[problem.kind] = now
                details = (application_id, problem.kind, problem.seconds, problem.message)
                log.warning("%s has been %s for %d s. %s", *details)
