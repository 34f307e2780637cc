"""Patches for an instance's own process. Each function takes the app first."""

import asyncio
import inspect
import signal
import time
from datetime import timedelta
from functools import partial, wraps

from pystreams.runtime.assignment import assignor
from pystreams.runtime.intervals import RuntimeIntervals
from pystreams.runtime.process import monitor, runner
from pystreams.runtime.restoration.changelog_reader import ChangelogReader
from pystreams.runtime.worker.maintenance import PeriodicMaintenance
from pystreams.state.buffered import BufferedStore
from pystreams.state.rocks import RocksBackend
from pystreams.transport.kafka import broker_fetcher, marker_monitor, marker_repair, producer
from pystreams.transport.kafka.sender import BatchSender
from pystreams.transport.kafka.transaction import Transaction
from tests.cluster.launch import print_line

# The steps of a commit: a method, and whether the step is just before it or just after.
COMMIT_STEPS = {
    "sealed": (producer.KafkaProducer, "send", "before"),
    "opened": (Transaction, "add_partitions", "after"),
    "sending": (BatchSender, "_send_request", "after"),
    "sent": (producer.KafkaProducer, "commit", "before"),
    "offsets-sent": (Transaction, "commit", "before"),
    "committed": (Transaction, "commit", "after"),
    "confirmed": (BufferedStore, "confirm", "after"),
    "stored": (RocksBackend, "write", "after"),
}


def limit_request_rate(app, interval):
    """Commit and poll for watermarks every `interval` seconds, and fetch three times as often. The
    default of 10 ms would spend most of the suite's CPU time on requests that carry little."""
    runner.RuntimeIntervals = partial(
        RuntimeIntervals,
        min_commit_interval=interval,
        urgent_watermark_poll=interval,
        watermark_poll=interval,
        topic_check=10,
        purge=5,
        persist=3,
        max_wait=max(0.1, interval / 4),
    )
    monitor._SAMPLE_INTERVAL_SECONDS = interval
    marker_repair._POLL_INTERVAL_SECONDS = interval / 3
    send_fetch = broker_fetcher.send_fetch

    async def send_delayed_fetch(*arguments, **options):
        await asyncio.sleep(interval / 3)
        return await send_fetch(*arguments, **options)

    broker_fetcher.send_fetch = send_delayed_fetch


def shorten_thresholds(app):
    """Small states are warmed up as large ones would be, and lost markers are found sooner."""
    assignor.ACCEPTABLE_LAG = 500
    marker_monitor.CHECK_INTERVAL_SECONDS = 3


def suspend_before_commit(app, topic, token):
    """Suspend this process before the next EndTxn of a transaction that wrote to `topic`, or to any
    topic if it is None. A shutdown that starts afterwards waits for only a second."""
    commit = Transaction.commit

    async def suspend_and_commit(transaction):
        if any(topic in (None, partition.topic) for partition in transaction.leader_epochs):
            Transaction.commit = commit
            vars(app.config)["shutdown_timeout"] = timedelta(seconds=1)
            runner._LEAVE_TIMEOUT_SECONDS = 1
            print_line(token)
            signal.raise_signal(signal.SIGSTOP)
        await commit(transaction)

    Transaction.commit = suspend_and_commit


def signal_at_step(app, step, signal_number, name):
    """Signal this process the next time that a commit reaches the step."""
    owner, attribute, side = COMMIT_STEPS[step]
    method = getattr(owner, attribute)

    def send_signal(at):
        if at == side and getattr(owner, attribute) is not method:
            setattr(owner, attribute, method)
            print_line(name)
            signal.raise_signal(signal_number)  # os.kill would let this thread run on briefly

    def wrapper(*arguments):
        send_signal("before")
        result = method(*arguments)
        send_signal("after")
        return result

    async def async_wrapper(*arguments):
        # Many commits carry only watermarks. They have no output that could be duplicated.
        if step != "sealed" or arguments[1].size:
            send_signal("before")
        result = await method(*arguments)
        send_signal("after")
        return result

    setattr(owner, attribute, async_wrapper if inspect.iscoroutinefunction(method) else wrapper)


def delay_restores(app, seconds):
    """Delay all restores for `seconds` after the first restored fetch."""
    step, resume_at = ChangelogReader.restore_batch, []

    @wraps(step)
    def slow_step(restore):
        if resume_at and time.monotonic() < resume_at[0]:
            return False
        worked = step(restore)
        if worked and not resume_at:
            resume_at.append(time.monotonic() + seconds)
            print_line("half restored")
        return worked

    ChangelogReader.restore_batch = slow_step


def disable_fencing(app):
    """Commit without a generation, so that the broker skips its membership check."""
    fields = producer.get_member_fields
    producer.get_member_fields = lambda member: fields(member._replace(number=-1, member_id=""))
    # Otherwise a zombie can commit offsets below a purge, which stops the app before the check.
    PeriodicMaintenance.purge_repartition_topics = lambda *_: None
