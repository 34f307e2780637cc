"""Joins of a stream with a table or another stream."""

import math
from operator import attrgetter

from tests.conformance.model.base import Operator
from tests.conformance.model.rules import Rule
from tests.conformance.scenario import TABLE_VIEWS


class GlobalJoin(Operator):
    def setup(self):
        self.rekeyed = self.parents[0].rekeyed

    def process(self, side, message):
        key = self.f.key(*message[:2]) if "rekey" in self.node else message.key
        if message.value is None:
            return
        other = self.parents[1].get(key).value
        if other is not None or self.how == "left":
            self.emit(message.but(value=self.f.join(message.value, other)))


class LookupJoin(Operator):
    def setup(self):
        self.parents[1].allow_lookups()
        if Rule.JOIN_BEFORE_EXPIRY not in self.rules:
            return
        for table in find_versioned_tables(self.parents[1]):
            history = table.node["history"]
            joins = {join for join in find_delayed_joins(self) if join.node["grace"] <= history}
            table.delayed_joins = sorted({*table.delayed_joins, *joins}, key=attrgetter("index"))

    def repartitions(self, side):
        return self.parents[side].rekeyed

    def process(self, side, message):
        if side == 1:
            return
        if message.value is None or (message.key is None and self.how == "inner"):
            return
        grace = self.node.get("grace")
        if grace is None or message.timestamp < self.clock(message.timestamp) - grace:
            self.join(message)
            return
        held = self.state("held")
        arrival = 1 + max((order[2] for order in held), default=0)
        held[message.timestamp, message.key or "", arrival] = message
        self.catch_up()

    def catch_up(self):
        self.release(self.clock() - self.node.get("grace", 0))

    def release(self, until):
        held = self.state("held")
        for order in sorted(held):
            if order[0] <= until:
                self.join(held.pop(order))

    def join(self, message):
        other = self.parents[1].get(message.key, message.timestamp).value
        if other is not None or self.how == "left":
            self.emit(message.but(value=self.f.join(message.value, other)))


def find_versioned_tables(table):
    """Yield the tables with a history that a lookup in `table` reads."""
    if "history" in table.node:
        yield table
    elif "store" not in table.node and table.node["op"] in (*TABLE_VIEWS, "table_join"):
        for parent in table.parents:
            yield from find_versioned_tables(parent)


def find_delayed_joins(operator):
    """Yield the joins with grace in which a record can wait, from its topic to `operator`."""
    is_lookup = isinstance(operator, LookupJoin)
    if is_lookup and "grace" in operator.node:
        yield operator
    for side, parent in enumerate(operator.parents[:1] if is_lookup else operator.parents):
        if not operator.crosses_topic(side):
            yield from find_delayed_joins(parent)


class StreamJoin(Operator):
    def setup(self):
        self.reach = self.node["after"], self.node["before"]
        self.grace = self.node["grace"]
        self.outer = self.how != "inner", self.how == "outer"

    def repartitions(self, side):
        return self.parents[side].rekeyed

    def process(self, side, message):
        key, value, t = message[:3]
        now = self.clock(t)
        if Rule.UNMATCHED_WHEN_DUE in self.rules:
            self.emit_unmatched(message.header)
        if key is None and value is not None and self.outer[side]:
            self.emit(self.result(side, message, None))
        if key is None or value is None:
            return
        if t == now and self.java_would_scan(side, now):
            self.emit_unmatched(message.header)
        partners = self.partners(side, key, t)
        for at, other in partners:
            self.state("unmatched").pop((at, side, key), None)
            self.emit(self.result(side, message.but(timestamp=max(t, at)), other))
        if self.outer[side] and not partners:
            waits = Rule.UNMATCHED_WAITS in self.rules
            if waits and (t + self.reach[side] + self.grace < now or t <= self.expired(side)):
                self.emit(self.result(side, message, None))
                return
            if not waits and t + self.reach[side] < now:
                self.emit(self.result(side, message, None))
            else:  # at equal times the right side comes out first
                self.append("unmatched", (t, 1 - side, key), message)
                self.state("scan")["from"] = min(t, self.state("scan").get("from", math.inf))
        self.clock(t, f"store {side}")
        self.append(side, (key, t), value)

    def append(self, name, slot, item):
        self.state(name)[slot] = (*self.state(name).get(slot, ()), item)

    def expired(self, side):
        retention = sum(self.reach) + self.grace
        if Rule.FAR_BOUNDARY in self.rules:
            retention = max(retention, 1) + 1
        return self.clock(name=f"store {side}") - retention

    def partners(self, side, key, t):
        expired = self.expired(1 - side)
        return [
            (at, value)
            for (k, at), values in sorted(self.state(1 - side).items())
            if k == key and at > expired and -self.reach[1 - side] <= at - t <= self.reach[side]
            for value in values
        ]

    def catch_up(self):
        self.emit_unmatched("")

    def emit_unmatched(self, header):
        unmatched, open_sides = self.state("unmatched"), set()
        self.state("scan").clear()
        for slot, message in [(at, each) for at in sorted(unmatched) for each in unmatched[at]]:
            t, side = message.timestamp, 1 - slot[1]
            self.state("scan")["from"] = t
            if len(open_sides) == 2:
                break
            if t + self.reach[side] + self.grace < self.clock():
                unmatched.pop(slot, None)
                if Rule.UNMATCHED_WAITS in self.rules:
                    self.state(side).pop((message.key, t), None)
                self.emit(self.result(side, message.but(header=header), None))
            else:
                open_sides.add(side)

    def java_would_scan(self, side, now):
        """Java judges by the last row its previous scan saw, and by the arriving side's reach."""
        return self.state("scan").get("from", math.inf) + self.reach[side] + self.grace < now

    def result(self, side, message, other):
        pair = (other, message.value) if side else (message.value, other)
        return message.but(value=self.f.join(*pair))
