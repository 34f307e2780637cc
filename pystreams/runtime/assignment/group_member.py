"""A worker's side of the rebalance protocol: its subscription and its assignment.

Rebalances are cooperative. A member joins while its tasks run, and lists those that it owns. The
leader gives none of them to another member, so they may commit in the next generation too.
"""

import hashlib
import logging
import math
import socket
import threading
import uuid
from collections.abc import Iterable, Mapping, Set
from functools import partial
from time import monotonic
from typing import NamedTuple, NoReturn

import msgspec

from pystreams.errors import ConfigError
from pystreams.record import TopicPartition
from pystreams.runtime.assignment.assignor import ClientState, TaskAssignment
from pystreams.runtime.assignment.group_leader import assign_as_leader
from pystreams.runtime.assignment.messages import (
    AssignmentMessage,
    Subscription,
    decode_message,
    encode_message,
)
from pystreams.runtime.restoration.state_manager import StateManager
from pystreams.runtime.topics.manifest import FORMAT
from pystreams.runtime.worker_context import WorkerContext
from pystreams.serdes.base import get_state_type
from pystreams.topology.layout import TaskId
from pystreams.transport.protocol import CommitFailedError, Generation, Job, Membership

log = logging.getLogger(__name__)

# A member that awaits a migration claims the oldest layout, so that a leader of any version leaves
# all tasks with the older members. Once those are gone, its only task stands for the migration.
_MIGRATION_LAYOUT_HASH, _MIGRATION_PLANNED_AT = f"migration to format {FORMAT}", -1.0


class Peer(NamedTuple):
    member_id: str
    url: str | None
    active: set[TaskId]
    standby: set[TaskId]


class Assignment(NamedTuple):
    generation: Generation
    active: set[TaskId]
    standby: set[TaskId]
    warming: set[TaskId]
    # The tasks that this worker keeps may go on running: nobody else has run them meanwhile.
    is_continuous: bool
    peers: list[Peer]  # this worker too
    is_migrator: bool = False
    withheld: Set[TaskId] = frozenset()  # this worker's, once their owners have released them


class _JoinResult(NamedTuple):
    generation: Generation
    message: AssignmentMessage
    claimed: Set[TaskId]  # those that the subscription listed as owned


class GroupMember:
    """The task thread calls it. While that is blocked, the I/O thread joins in its place."""

    def __init__(
        self, worker: WorkerContext, membership: Membership, state_manager: StateManager
    ) -> None:
        self._worker = worker
        self._membership = membership
        self._state_manager = state_manager
        layout = worker.layout
        task_definitions = [
            (task, sorted(layout.get_inputs(task)), layout.get_stores(task))
            for task in layout.tasks
        ]
        # A member must not take over values of a version that it cannot read.
        types = (get_state_type(spec.values) for spec in worker.plan.graph.stores.values())
        versions = [state_type.version for state_type in types if state_type]
        self._layout_hash = hashlib.blake2b(
            msgspec.json.encode((FORMAT, task_definitions, versions)), digest_size=12
        ).hexdigest()
        self._planned_at, self._tasks = worker.planned_at, layout.tasks
        if worker.needs_migration:
            self._layout_hash, self._planned_at = _MIGRATION_LAYOUT_HASH, _MIGRATION_PLANNED_AT
            self._tasks = layout.tasks[:1]
        self._is_rebalance_requested = True
        self._was_rejoin_due = False
        self._lock = threading.RLock()  # for starting a join, and for the fields below
        self._job: Job[_JoinResult] | None = None  # until its result is taken, or superseded
        self._assignment: Assignment | None = None
        self._is_applying = False
        self._owned: Set[TaskId] = frozenset()
        self._generation: Generation | None = None  # in which the owned tasks commit
        self._is_lost = True  # the tasks may have had another owner since `_generation`
        self._has_joined = True  # False while a join is in progress, and after it has failed
        self._unapplied_since = math.inf

    @property
    def is_joining(self) -> bool:
        return self._job is not None or self._is_applying

    @property
    def must_join(self) -> bool:
        stop = self._worker.stop_point
        is_stop_due = bool(stop and stop.agreed and stop.needs_proposal(self._worker.wall_clock()))
        is_needed = self._is_rebalance_requested or self._membership.must_rejoin or is_stop_due
        return is_needed and not self.is_joining

    @property
    def is_rebalancing(self) -> bool:
        """Whether this worker's tasks may have another owner. Safe from any thread."""
        return self._is_rebalance_requested or self._membership.must_rejoin or self.is_joining

    @property
    def generation(self) -> Generation:
        """The generation to commit in. It requires an assignment."""
        assert self._generation is not None
        return self._generation

    def get_stable_generation(self) -> Generation | None:
        """As `generation`, but None while a join may still replace it. Safe from any thread."""
        return self._generation if self._has_joined or self._is_lost else None

    def request_rebalance(self) -> None:
        self._is_rebalance_requested = True

    def begin_join(self, caught_up: Iterable[TaskId]) -> None:
        """`caught_up` count as having no lag, however much one commit adds to their changelogs."""
        with self._lock:
            if self._job is None:
                self._start_join(caught_up)
        self._is_rebalance_requested = False
        if not self._worker.needs_migration:  # a migration must not outlive its generation
            self._membership.heartbeat_listener = self._join_for_blocked_thread

    def poll_assignment(self, *, has_uncommitted_work: bool) -> Assignment | None:
        """Return the new assignment once the join has ended. Call `complete_join` after applying
        it. Raise `CommitFailedError` if uncommitted work belongs to tasks that were lost."""
        with self._lock:
            if self._is_applying or self._job is None or not self._job.done():
                return None
            result = self._job.result()
            if self._is_lost and has_uncommitted_work:
                raise CommitFailedError("this worker was removed from the group")
            self._assignment = assignment = self._build_assignment(result)
            if result.claimed - assignment.active:  # their next owners wait for the next join
                self._is_rebalance_requested = True
            self._owned = assignment.active | (frozenset() if self._is_lost else self._owned)
            self._generation, self._is_lost = result.generation, False
            self._is_applying, self._job = True, None
            return assignment

    def complete_join(self) -> None:
        """Call this once the tasks that are no longer assigned are committed and closed."""
        with self._lock:
            assert self._assignment is not None
            self._owned, self._is_applying = self._assignment.active, False
            self._unapplied_since = math.inf

    def close(self) -> None:
        with self._lock:
            self._membership.heartbeat_listener = None
            self._is_lost = True
            if self._job is not None:
                self._job.cancel()

    def _join_for_blocked_thread(self) -> None:
        """Called on the I/O thread after each heartbeat."""
        with self._lock:
            is_overdue = self._was_rejoin_due and self._membership.must_rejoin
            self._was_rejoin_due = self._membership.must_rejoin
            if self._membership.heartbeat_listener != self._join_for_blocked_thread:
                return
            if monotonic() - self._unapplied_since > self._worker.intervals.max_blocked:
                log.warning("a function has blocked this worker for too long; leaving the group")
                self._unapplied_since, self._is_lost = math.inf, True
                self._worker.transport.start(self._membership.leave())
            elif is_overdue and self._has_joined:
                self._start_join(self._owned)

    def _start_join(self, caught_up: Iterable[TaskId]) -> None:
        layout, assignment = self._worker.layout, self._assignment
        lagging = set(self._tasks).difference(caught_up, assignment.withheld if assignment else ())
        offsets = {
            changelog: self._state_manager.get_changelog_offset(store, task.partition)
            for task in lagging
            for changelog, store in layout.get_changelog_partitions(task).items()
        }
        self._has_joined = self._was_rejoin_due = False
        claimed = frozenset() if self._is_lost else self._owned
        self._job = self._worker.transport.start(self._join(assignment, claimed, offsets))

    async def _join(
        self,
        assignment: Assignment | None,
        claimed: Set[TaskId],
        offsets: Mapping[TopicPartition, int | None],
    ) -> _JoinResult:
        worker, last = self._worker, self._generation
        transport, layout, stop = worker.transport, worker.layout, worker.stop_point
        proposal = await stop.propose(transport, layout, worker.wall_clock()) if stop else None
        subscription = Subscription(
            self._layout_hash,
            self._planned_at,
            self._tasks,
            await self._describe_client(assignment, offsets),
            worker.config.advertised_url,
            uuid.uuid4().hex,
            stop_offsets=proposal,
            owned=[number for number, task in enumerate(self._tasks) if task in claimed],
            owner_id=last.member_id if last else "",
        )
        topics = {p.topic for task in layout.tasks for p in layout.get_inputs(task)}
        generation = await self._membership.join(
            topics,
            encode_message(subscription),
            partial(assign_as_leader, worker, self._layout_hash),
        )
        message = decode_message(generation.data, AssignmentMessage)
        with self._lock:
            if last and not self._is_lost and self._is_continuous(last, generation, message):
                self._generation = generation
            else:
                self._is_lost = True
            self._has_joined = True
            self._unapplied_since = min(self._unapplied_since, monotonic())
        return _JoinResult(generation, message, claimed)

    def _is_continuous(self, last: Generation, new: Generation, message: AssignmentMessage) -> bool:
        is_next = new.number - last.number <= 1
        if self._worker.needs_migration:
            return last.member_id == new.member_id and is_next
        # A dynamic member that misses a join loses its id, so each leader has seen what it owns.
        is_covered = is_next or new.instance_id is None
        # A leader of format 1 ignores what members own.
        return last.member_id == new.member_id and is_covered and message.format >= FORMAT

    async def _describe_client(
        self, assignment: Assignment | None, offsets: Mapping[TopicPartition, int | None]
    ) -> ClientState:
        worker = self._worker
        starts = await worker.transport.list_offsets(offsets, "start") if offsets else {}
        ends = await worker.transport.list_offsets(offsets, "end") if offsets else {}
        client_state = ClientState(socket.gethostname(), rack=self._worker.config.client_rack)
        for number, task in enumerate(self._tasks):
            if assignment and (task in assignment.active or assignment.is_migrator):
                client_state.active.add(number)
            if assignment and (task in assignment.standby or task in assignment.withheld):
                client_state.standby.add(number)
            changelogs = worker.layout.get_changelog_partitions(task)
            if changelogs and not worker.needs_migration:
                lags = (
                    ends[p] - max(offsets[p] or 0, starts[p]) for p in changelogs if p in offsets
                )
                client_state.lags[number] = max(sum(lags), 0)
        return client_state

    def _build_assignment(self, result: _JoinResult) -> Assignment:
        generation, received, _ = result
        # A static member that restarts gets its old assignment back, without a rebalance.
        is_replayed = received.member_id != generation.member_id
        members = {
            generation.member_id if member == received.member_id else member: entry
            for member, entry in received.peers.items()
        }
        is_continuous, is_same_layout = not self._is_lost, received.layout_hash == self._layout_hash
        if self._worker.needs_migration:
            self._is_rebalance_requested = is_replayed
            is_migrator = is_same_layout and bool(members[generation.member_id][1].active)
            idle = [Peer(m, url, set(), set()) for m, (url, _) in members.items() if is_same_layout]
            return Assignment(generation, set(), set(), set(), is_continuous, idle, is_migrator)
        if is_same_layout:
            known_url, assigned = members.get(generation.member_id) or ("", TaskAssignment())
            may_be_awaited = is_replayed and any(each.withheld for _, each in members.values())
            has_moved = known_url != self._worker.config.advertised_url
            self._is_rebalance_requested = has_moved or may_be_awaited
            if (stop := self._worker.stop_point) and is_replayed:  # with an earlier run's offsets
                assigned, self._is_rebalance_requested = TaskAssignment(), True
            elif stop:
                is_continuous &= stop.agreed == received.stop_offsets
                stop.agreed = received.stop_offsets or _raise_stop_mismatch()
        else:
            assigned, members = TaskAssignment(), {}
            is_newer = received.planned_at < self._worker.planned_at
            self._is_rebalance_requested = is_newer or is_replayed
            log.warning("the group runs another version of the topology; this worker has no tasks")
        tasks = self._worker.layout.tasks
        active, standby, warming, withheld = (
            {tasks[number] for number in indexes}
            for indexes in (assigned.active, assigned.standby, assigned.warming, assigned.withheld)
        )
        peers = [
            Peer(
                member,
                url,
                {tasks[n] for n in peer_tasks.active},
                {tasks[n] for n in peer_tasks.standby},
            )
            for member, (url, peer_tasks) in members.items()
        ]
        return Assignment(
            generation, active, standby, warming, is_continuous, peers, withheld=withheld
        )


def _raise_stop_mismatch() -> NoReturn:
    raise ConfigError(
        "another instance of this application runs with a different stop_at or close_windows: "
        "stop it, or give all instances the same values"
    )
