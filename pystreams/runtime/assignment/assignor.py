"""The task assignor. A task holds all of its co-partitioned inputs, so those stay together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

import msgspec

from pystreams.topology.layout import TaskId

# A member this many changelog offsets behind the best counts as caught up.
ACCEPTABLE_LAG = 10_000


class ClientState(msgspec.Struct):
    """What a member tells the group's leader. Tasks are indexes into the task list."""

    host: str = ""
    active: set[int] = set()
    standby: set[int] = set()
    lags: dict[int, int] = {}  # changelog offsets to replay, for each task with stores
    rack: str | None = None


class TaskAssignment(msgspec.Struct):
    active: list[int] = []
    standby: list[int] = []
    warming: list[int] = []  # standbys that are to become active once they have caught up
    withheld: list[int] = []  # to become active once their owners have released them


def assign_tasks(
    tasks: Sequence[TaskId], members: Mapping[str, ClientState], standby_count: int
) -> dict[str, TaskAssignment]:
    assignments = {member: TaskAssignment() for member in members}
    targets = _balance_tasks(tasks, members)
    standby_counts: Counter[str] = Counter()
    for task, target in sorted(targets.items()):
        caught_up = _find_caught_up_members(task, members)
        owner = target
        if target not in caught_up:
            owner = min(
                caught_up,
                key=lambda m: (task not in members[m].active, len(assignments[m].active), m),
            )
            assignments[target].standby.append(task)
            assignments[target].warming.append(task)
        assignments[owner].active.append(task)
        if task not in members[owner].lags:
            continue
        # A copy that is still warming up protects nothing, so it is not counted.
        holders = {owner}
        while len(holders) <= standby_count and (others := members.keys() - holders - {target}):
            hosts = {members[holder].host for holder in holders}
            racks = {members[holder].rack for holder in holders} - {None}
            chosen = min(
                others,
                key=lambda m: (
                    members[m].rack in racks,
                    members[m].host in hosts,
                    m not in caught_up,
                    standby_counts[m],
                    m,
                ),
            )
            holders.add(chosen)
            standby_counts[chosen] += 1
            assignments[chosen].standby.append(task)
    return assignments


def _find_caught_up_members(task: int, members: Mapping[str, ClientState]) -> set[str]:
    lags = {member: client.lags.get(task, 0) for member, client in members.items()}
    acceptable = min(lags.values()) + ACCEPTABLE_LAG
    return {member for member, lag in lags.items() if lag <= acceptable}


def _balance_tasks(tasks: Sequence[TaskId], members: Mapping[str, ClientState]) -> dict[int, str]:
    """Spread the tasks evenly, overall and per sub-topology, moving as little state as possible."""
    targets: dict[int, str] = {}
    load: Counter[str] = Counter()
    replica_counts = Counter(task for client in members.values() for task in client.standby)
    owned = {task for client in members.values() for task in client.active}
    stateful = {task for client in members.values() for task in client.lags}
    by_sub_topology = groupby(range(len(tasks)), lambda task: tasks[task].sub_topology)
    # Stateful tasks are assigned first, since the others cost nothing to move.
    for group in sorted((set(indexes) for _, indexes in by_sub_topology), key=stateful.isdisjoint):
        caught_up = {task: _find_caught_up_members(task, members) for task in group}
        # A member that has restarted owns nothing, but still has the state.
        claims = Counter(
            m for t in group - owned for m in caught_up[t] if t not in members[m].standby
        )
        claims.update({member: len(group & members[member].active) for member in members})
        quota, extra = divmod(len(group), len(members))
        by_load = sorted(members, key=lambda member: (load[member], -claims[member], member))
        capacity = {member: quota + (index < extra) for index, member in enumerate(by_load)}
        load.update(capacity)
        # An owner with too many tasks keeps those that nobody else has a copy of.
        costs = sorted(
            (
                task not in client.active,
                member not in caught_up[task],
                task not in client.standby,
                len(caught_up[task]) + replica_counts[task],
                client.lags.get(task, 0),
                task,
                member,
            )
            for task in group
            for member, client in members.items()
        )
        for *_, task, member in costs:
            if task not in targets and capacity[member]:
                targets[task] = member
                capacity[member] -= 1
    return targets
