"""Shared by the tests of lost transaction markers."""

import asyncio

from pystreams.transport.kafka.transaction import Transaction
from pystreams.transport.protocol import OffsetAndMetadata
from tests.helpers import wait_until
from tests.transport.helpers import TIMEOUT_SECONDS


def wait_for_futures(futures):
    for future in futures.values():
        future.result(TIMEOUT_SECONDS)


def start_commits(apps, patch):
    """Run each app's commit up to EndTxn. Return the jobs, and a coroutine function that resumes
    them."""
    commit, waiting, is_resumed = Transaction.commit, [], asyncio.Event()

    async def delayed_commit(transaction):
        waiting.append(transaction)
        await is_resumed.wait()
        await commit(transaction)

    async def resume_commits():
        is_resumed.set()

    patch.setattr(Transaction, "commit", delayed_commit)
    jobs = {}
    for app in apps:
        app.send(b"during")
        offsets = {app.source: OffsetAndMetadata(2, "")}
        jobs[app] = app.transport.start(app.producer.commit(offsets, app.generation))
    wait_until(lambda: len(waiting) == len(apps))
    return jobs, resume_commits
