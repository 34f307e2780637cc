"""Runs the model against observed output, trying each order in which tasks might be scheduled."""

from collections import defaultdict

from tests.conformance.model import joins, streams, table_joins, tables, windows
from tests.conformance.model.base import Message
from tests.conformance.model.rules import Rule
from tests.conformance.pystreams_runner import find_detached_lookups, find_inserted_repartitions
from tests.conformance.scenario import TABLE_VIEWS, Output, text

OPERATORS = {
    **dict.fromkeys(("table", "to_table"), tables.Source),
    **dict.fromkeys(TABLE_VIEWS, tables.View),
    **dict.fromkeys(("fold", "cogroup"), tables.Aggregator),
    **dict.fromkeys(("tumbling", "hopping"), windows.Hopping),
    "process": streams.PunctuatedTotals,
    "process_values": streams.Totals,
    "sliding": windows.Sliding,
    "session": windows.Sessions,
    "global_table": tables.Global,
    "table_fold": tables.Regroup,
    "suppress": tables.Suppress,
    "global_join": joins.GlobalJoin,
    "lookup_join": joins.LookupJoin,
    "stream_join": joins.StreamJoin,
    "table_join": table_joins.KeyJoin,
    "foreign_key_join": table_joins.ForeignKeyJoin,
}


class Mismatch(Exception):
    pass


def find_mismatch(scenario, outputs, rules=frozenset(), max_steps=500_000):
    """None if the model gives exactly these outputs under `rules`; else where it first does not."""
    return Model(scenario, outputs, rules).search(max_steps)


class Model:
    def __init__(self, scenario, outputs, rules):
        self.nodes, self.inputs, self.rules = scenario["nodes"], scenario["inputs"], rules
        self.inserted_repartitions = (
            find_inserted_repartitions(self.nodes) if Rule.CYCLE_REMOVED in rules else set()
        )
        self.detached_lookups = (
            find_detached_lookups(self.nodes) if Rule.CYCLE_REMOVED in rules else set()
        )
        self.observed = defaultdict(lambda: defaultdict(list))
        for output in outputs:
            self.observed[output.step][output.node].append(output)
        self.state = {"queues": {}, "matched": {}, "at": {"step": -1}}
        self.operators = []
        self.children = defaultdict(list)
        for index, node in enumerate(self.nodes):
            kind = OPERATORS.get(node.get("window", node["op"]), streams.Stateless)
            self.operators.append(kind(self, index, node))
            for side, parent in enumerate(node.get("in", ())):
                self.children[parent].append((index, side))
        self.tasks = self.cut_into_tasks()
        # Foreign-key joins whose answers are merged by time apart from their left table.
        self.ordered_joins = {i for i, n in enumerate(self.nodes) if n["op"] == "foreign_key_join"}
        while True:
            self.merge_groups = self.cut_into_tasks(
                {(i, 0) for i in self.ordered_joins} | {(i, 1) for i in self.detached_lookups}
            )
            cyclic = {i for i in self.ordered_joins if self.operators[i].closes_cycle()}
            if not cyclic:
                break
            self.ordered_joins -= cyclic

    def cut_into_tasks(self, detached=()):
        """Each node's task, named by one of its nodes. `detached` has (node, side) links to cut."""
        tasks = []
        for operator in self.operators:
            linked = {
                tasks[parent.index]
                for side, parent in enumerate(operator.parents)
                if operator.shares_task_with(side) and (operator.index, side) not in detached
            }
            tasks = [operator.index if task in linked else task for task in tasks]
            tasks.append(operator.index)
        return tasks

    def find_downstream_groups(self, index):
        """The node's merge group, and every group that its records can reach through topics."""
        groups = self.merge_groups
        edges = [edge for operator in self.operators for edge in operator.list_topics()]
        edges += [(self.nodes[join]["in"][1], join) for join in self.detached_lookups]
        reached = {groups[index]}
        while added := {groups[to] for source, to in edges if groups[source] in reached} - reached:
            reached |= added
        return reached

    def operators_of(self, task):
        return [each for each in self.operators if self.tasks[each.index] == task]

    def search(self, max_steps):
        stack, seen, furthest = [self.state], set(), ((-2, 0), "")
        for _ in range(max_steps):
            if not stack:
                return furthest[1]
            self.state = stack.pop()
            try:
                if not self.run_action(stack, seen):
                    return None
            except Mismatch as mismatch:
                progress = self.state["at"]["step"], sum(self.state["matched"].values())
                furthest = max(furthest, (progress, str(mismatch)))
        return f"too many task orders to try; the best got as far as: {furthest[1]}"

    def run_action(self, stack, seen):
        """Do one thing and push the states to go on from. False when all input is done."""
        at = self.state["at"]
        actions = [at.pop("choice")] if "choice" in at else self.list_possible_actions()
        if len(actions) > 1:
            frozen = frozenset((name, frozenset(part.items())) for name, part in self.state.items())
            if frozen not in seen:
                seen.add(frozen)
                for choice in reversed(actions):
                    copy = {name: dict(part) for name, part in self.state.items()}
                    copy["at"]["choice"] = choice
                    stack.append(copy)
            return True
        if not actions:
            self.finish_step()
            if at["step"] == len(self.inputs):
                return False
            source, *fields = self.inputs[at["step"]]
            self.deliver(source, 0, Message(*fields))
        else:
            action, *arguments = actions[0]
            action(*arguments)
        stack.append(self.state)
        return True

    def list_possible_actions(self):
        """Internal topics that hold a record, and clocks that have yet to move."""
        lagging = [each for each in self.operators if each.lags()]
        return [
            *((self.receive, queue) for queue in self.state["queues"]),
            *((self.move_clocks, each.index) for each in reversed(lagging)),
            *(choice for each in lagging for choice in each.partial_moves()),
        ]

    def receive(self, queue):
        queues = self.state["queues"]
        message, queues[queue] = queues[queue][0], queues[queue][1:]
        if not queues[queue]:
            del queues[queue]
        self.deliver(*queue, message)

    def deliver(self, index, port, message):
        operator = self.operators[index]
        if isinstance(port, str):
            getattr(operator, port)(message)
        else:
            operator.process(port, message)
        if operator.node["op"] != "global_table":
            for each in self.operators:
                each.after_record(self.tasks[index], message.timestamp)

    def move_clocks(self, last):
        """A task's clocks up to this node: one at a time from upstream, those of stores last."""
        in_task = self.operators_of(self.tasks[last])
        bounded = [each for each in in_task if each.bounded and each.index <= last]
        for operator in bounded:
            seen = operator.state("seen").items()
            operator.state("time").update((n, t) for n, t in seen if not n.startswith("store"))
            operator.catch_up()
        for operator in bounded:
            operator.state("time").update(operator.state("seen"))

    def upcoming(self, index):
        """The next record observed at this node in this step, or None."""
        observed = self.observed[self.state["at"]["step"]][index]
        position = self.state["matched"].get(index, 0)
        return observed[position] if position < len(observed) else None

    def finish_step(self):
        for surplus in filter(None, map(self.upcoming, range(len(self.nodes)))):
            raise Mismatch(f"expected nothing more, found {surplus}")
        self.state["matched"].clear()
        self.state["at"]["step"] += 1

    def send(self, index, port, message):
        queues = self.state["queues"]
        queues[index, port] = (*queues.get((index, port), ()), message)

    def emit(self, index, message):
        step, matched = self.state["at"]["step"], self.state["matched"]
        expected = Output(step, index, text(message.key), *message[1:4])
        if Rule.ABSENT_TOMBSTONE in self.rules and self.operators[index].may_omit_tombstones:
            present = self.operators[index].state("present")
            if message.value is not None:
                present[message.key] = True
            elif not present.pop(message.key, False):
                return
        if self.upcoming(index) != expected:
            raise Mismatch(f"expected {expected}, found {self.upcoming(index) or 'nothing'}")
        matched[index] = matched.get(index, 0) + 1
        for child, side in self.children[index]:
            self.hand_over(self.operators[child], side, message)

    def hand_over(self, child, side, message):
        if "rekey" in child.node and child.node["op"] != "global_join":
            message = message.but(key=child.f.key(message.key, message.value))
        if not child.is_queued(side):
            child.process(side, message)
        elif message.key is not None or self.keeps_null_keys(child.index):
            self.send(child.index, side, message)

    def keeps_null_keys(self, index):
        node = self.nodes[index]
        if node["op"] in ("lookup_join", "global_join", "stream_join") and node["how"] != "inner":
            return True
        return any(self.keeps_null_keys(child) for child, _ in self.children[index])
