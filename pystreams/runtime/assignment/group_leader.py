"""The leader's side of the rebalance protocol."""

from collections.abc import Mapping

from pystreams.runtime.assignment.assignor import TaskAssignment, assign_tasks
from pystreams.runtime.assignment.messages import (
    AssignmentMessage,
    Subscription,
    decode_message,
    encode_message,
)
from pystreams.runtime.stop_offsets import choose_stop_offsets
from pystreams.runtime.worker_context import WorkerContext
from pystreams.transport.protocol import MemberAssignment


def assign_as_leader(
    worker: WorkerContext, layout_hash: str, members: Mapping[str, bytes]
) -> dict[str, MemberAssignment]:
    """Only members with the newest layout get tasks, so no partition has two readers."""
    decoded = {m: decode_message(data, Subscription) for m, data in members.items()}
    newest = max(decoded.values(), key=lambda subscription: subscription.planned_at)
    client_states = {
        m: s.client_state for m, s in decoded.items() if s.layout_hash == newest.layout_hash
    }
    assigned = assign_tasks(newest.tasks, client_states, worker.config.num_standby_replicas)
    _withhold_owned_tasks(assigned, decoded, newest)
    peers = {member: (decoded[member].url, peer_tasks) for member, peer_tasks in assigned.items()}
    stop_offsets = choose_stop_offsets([decoded[m].stop_offsets for m in client_states])
    member_assignments = {}
    for member in members:
        own = assigned.get(member) or TaskAssignment()
        tasks = [newest.tasks[n] for n in own.active] if newest.layout_hash == layout_hash else []
        partitions = [p for task in tasks for p in worker.layout.get_inputs(task)]
        message = AssignmentMessage(
            newest.layout_hash, newest.planned_at, member, peers, stop_offsets=stop_offsets
        )
        member_assignments[member] = MemberAssignment(partitions, encode_message(message))
    return member_assignments


def _withhold_owned_tasks(
    assigned: Mapping[str, TaskAssignment],
    subscriptions: Mapping[str, Subscription],
    newest: Subscription,
) -> None:
    """A member gets no task that another may still commit. That one releases it and joins again."""
    owners: dict[int, set[str]] = {}
    for member, subscription in subscriptions.items():
        if subscription.owned and subscription.owner_id == member:
            is_comparable = subscription.layout_hash == newest.layout_hash
            for task in subscription.owned if is_comparable else range(len(newest.tasks)):
                owners.setdefault(task, set()).add(member)
    for member, assignment in assigned.items():
        withheld = {task for task in assignment.active if not owners.get(task, set()) <= {member}}
        assignment.active = [task for task in assignment.active if task not in withheld]
        assignment.withheld = sorted(withheld)
        assignment.standby += sorted(withheld & subscriptions[member].client_state.lags.keys())
