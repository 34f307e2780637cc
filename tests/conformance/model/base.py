"""What the modelled operators have in common."""

from functools import cached_property
from typing import Any, NamedTuple

from tests.conformance.functions import Functions
from tests.conformance.model.rules import Rule


class Message(NamedTuple):
    key: Any
    value: int | None
    timestamp: int
    header: str = ""
    old: int | None = None
    latest: bool = True

    def but(self, **changes):
        return self._replace(**changes)


class Row(NamedTuple):
    value: int | None
    timestamp: int


ABSENT = Row(None, -1)


class Operator:
    rekeyed = False
    may_omit_tombstones = False

    def __init__(self, model, index, node):
        self.model, self.index, self.node = model, index, node
        self.rules = model.rules
        self.f = Functions(node)
        self.parents = [model.operators[parent] for parent in node.get("in", ())]
        self.how = node.get("how")
        self.setup()

    def setup(self):
        pass

    def repartitions(self, side):
        """Whether this input arrives through a repartition topic."""
        return False

    def is_queued(self, side):
        """As `repartitions`, including the topics that the planner adds to remove a cycle."""
        return self.repartitions(side) or (self.index, side) in self.model.inserted_repartitions

    def lineage(self):
        """This node, and those whose records reach it without crossing a topic."""
        direct = [p for side, p in enumerate(self.parents) if not self.crosses_topic(side)]
        return {self.index}.union(*(parent.lineage() for parent in direct))

    def crosses_topic(self, side):
        return self.is_queued(side) or self.node["op"] in ("table_fold", "foreign_key_join")

    def shares_task_with(self, side):
        if self.node["op"] in ("global_join", "foreign_key_join"):
            return side == 0
        return not self.crosses_topic(side)

    def state(self, name):
        """A dict of immutable values, which the model can copy and compare."""
        return self.model.state.setdefault((self.index, name), {})

    def clock(self, timestamp=-1, name="clock"):
        """This operator's time, after a record with this timestamp has reached it."""
        seen = self.state("seen")
        seen[name] = max(seen.get(name, -1), timestamp)
        return self.state("time").get(name, -1) if self.bounded else seen[name]

    def lags(self):
        seen, time = self.state("seen"), self.state("time")
        return self.bounded and any(seen[name] > time.get(name, -1) for name in seen)

    @cached_property
    def bounded(self):
        return Rule.BOUNDED_CLOCKS in self.rules and self.is_behind_cycle()

    def is_behind_cycle(self):
        return any(self.model.operators[index].reads_from_cycle() for index in self.lineage())

    def list_topics(self):
        """The writing and the reading node of each internal topic that this operator adds."""
        return [
            (parent.index, self.index)
            for side, parent in enumerate(self.parents)
            if self.crosses_topic(side)
        ]

    def closes_cycle(self):
        """Whether one of its topics is read by a merge group that helps to write it."""
        return any(
            self.model.merge_groups[writer] in self.model.find_downstream_groups(reader)
            for writer, reader in self.list_topics()
        )

    def reads_from_cycle(self):
        """Whether it closes a cycle, or reads a topic downstream of one."""
        writers = (self.model.operators[writer] for writer, _ in self.list_topics())
        return self.closes_cycle() or any(map(Operator.is_behind_cycle, writers))

    def emit(self, message):
        self.model.emit(self.index, message)

    def process(self, side, message):
        self.emit(message)

    def catch_up(self):
        """Emit what has fallen due because a bounded clock has moved."""

    def partial_moves(self):
        """Turns that move a bounded clock only part of the way, where that would show."""
        return []

    def after_record(self, task, timestamp):
        """Called on every operator whenever a task has handled a record."""
