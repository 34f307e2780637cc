"""Properties of the assignor, over seeded groups."""

import random
from collections import Counter

import pytest

from pystreams.runtime.assignment.assignor import ACCEPTABLE_LAG, ClientState, assign_tasks
from pystreams.topology.layout import TaskId

COLD = 100 * ACCEPTABLE_LAG


class Group:
    """Members keep up with what they are given, and fall far behind with everything else."""

    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        widths = [draw.randint(1, 12) for _ in range(draw.randint(1, 4))]
        self.tasks = [TaskId(sub, p) for sub, width in enumerate(widths) for p in range(width)]
        with_stores = {sub for sub in range(len(widths)) if draw.random() < 0.7}
        self.stateful = {n for n, task in enumerate(self.tasks) if task[0] in with_stores}
        self.standbys = draw.randint(0, 2)
        self.members = {}
        for _ in range(draw.randint(1, 6)):
            self.add()
        self.rebalance_until_stable()

    def add(self):
        name = f"{self.random.getrandbits(32):x}"
        lags = dict.fromkeys(self.stateful, COLD)
        self.members[name] = ClientState(f"host{self.random.randrange(3)}", lags=lags)
        return name

    def remove(self):
        if len(self.members) == 1:
            self.add()
        return self.members.pop(self.random.choice(sorted(self.members)))

    def get_owners(self):
        return {task: name for name, member in self.members.items() for task in member.active}

    def rebalance(self):
        assignments = assign_tasks(self.tasks, self.members, self.standbys)
        self.check(assignments)
        for name, member in self.members.items():
            member.active, member.standby = (
                set(assignments[name].active),
                set(assignments[name].standby),
            )
            held = member.active | member.standby
            member.lags = {task: 0 if task in held else COLD for task in self.stateful}
        return assignments

    def rebalance_until_stable(self):
        for _ in range(4):
            if not any(each.warming for each in self.rebalance().values()):
                return
        pytest.fail("warm-ups do not end")

    def check(self, assignments):
        active = [task for each in assignments.values() for task in each.active]
        assert sorted(active) == list(range(len(self.tasks))), "each task has one owner"
        for name, each in assignments.items():
            assert len({*each.active, *each.standby}) == len(each.active) + len(each.standby)
            assert set(each.warming) <= set(each.standby) <= self.stateful
            for task in self.stateful.intersection(each.active):
                best = min(member.lags[task] for member in self.members.values())
                assert self.members[name].lags[task] == best, "no member restores needlessly"
        copies = Counter(task for each in assignments.values() for task in each.standby)
        warming = {task for each in assignments.values() for task in each.warming}
        for task in self.stateful:
            assert copies[task] == min(self.standbys + (task in warming), len(assignments) - 1)


def get_spread(counts):
    return max(counts) - min(counts)


def generate_groups():
    return map(Group, range(300))


def test_tasks_end_up_balanced_whoever_comes_and_goes():
    for group in generate_groups():
        for _ in range(4):
            for _ in range(group.random.randint(1, 3)):
                group.random.choice([group.add, group.remove])()
            group.rebalance_until_stable()
            shares = [[group.tasks[n] for n in each.active] for each in group.members.values()]
            assert get_spread(list(map(len, shares))) <= 1
            for sub in {task.sub_topology for task in group.tasks}:
                assert (
                    get_spread([sum(t.sub_topology == sub for t in share) for share in shares]) <= 1
                )


def test_a_rebalance_of_a_stable_group_moves_nothing():
    for group in generate_groups():
        group.add()
        group.rebalance_until_stable()
        owners = group.get_owners()
        standbys = {name: each.standby for name, each in group.members.items()}
        assignments = group.rebalance()
        assert group.get_owners() == owners
        assert {name: set(each.standby) for name, each in assignments.items()} == standbys


def test_a_new_member_moves_little_more_than_its_share():
    for group in generate_groups():
        before, new = group.get_owners(), group.add()
        group.rebalance_until_stable()
        elsewhere = [t for t, owner in group.get_owners().items() if owner not in (before[t], new)]
        # Where a sub-topology does not divide evenly, its odd tasks may change hands.
        per_sub = Counter(group.tasks[task].sub_topology for task in elsewhere)
        assert all(moved <= len(group.members) // 2 for moved in per_sub.values())


def test_a_member_that_restarts_with_its_state_gets_its_tasks_back():
    for group in generate_groups():
        before = group.get_owners()
        member = group.members[group.random.choice(sorted(group.members))]
        member.active, member.standby = set(), set()
        assignments = group.rebalance()
        assert not any(each.warming for each in assignments.values())
        assert all(group.get_owners()[task] == before[task] for task in group.stateful)


def test_standbys_go_to_other_hosts():
    members = {name: ClientState(name[0], lags={0: 0, 1: 0}) for name in ("a1", "a2", "b1", "b2")}
    assignments = assign_tasks([TaskId(0, 0), TaskId(0, 1)], members, 1)
    for task in (0, 1):
        hosts = [
            name[0] for name, each in assignments.items() if task in each.active + each.standby
        ]
        assert sorted(hosts) == ["a", "b"]


def test_standbys_go_to_other_racks_before_other_hosts():
    names = ("a1", "a2", "a3", "b1", "c1")
    members = {name: ClientState(name[1], lags={0: 0, 1: 0}, rack=name[0]) for name in names}
    assignments = assign_tasks([TaskId(0, 0), TaskId(0, 1)], members, 2)
    for task in (0, 1):
        racks = [
            name[0] for name, each in assignments.items() if task in each.active + each.standby
        ]
        assert sorted(racks) == ["a", "b", "c"]
