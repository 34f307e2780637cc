"""Stateless operators and processors."""

from tests.conformance.model.base import Message, Operator
from tests.conformance.model.rules import Rule

REKEYING = ("map", "select_key", "flat_map", "unwindow", "process")


class Stateless(Operator):
    def setup(self):
        op = self.node["op"]
        inherited = op != "repartition" and any(parent.rekeyed for parent in self.parents)
        self.rekeyed = op in REKEYING or inherited

    def repartitions(self, side):
        return self.node["op"] == "repartition"

    def process(self, side, message):
        for key, value in self.results(message.key, message.value):
            self.emit(Message(key, value, message.timestamp, message.header))

    def results(self, key, value):
        f, same = self.f, [(key, value)]
        match self.node["op"]:
            case "filter":
                return same * f.test(key, value)
            case "keyed":
                return same * (key is not None)
            case "filter_not":
                return same * (not f.even(key, value))
            case "split":
                branch = "even" if f.even(key, value) else "test" if f.test(key, value) else "rest"
                return same * (branch == self.node["branch"])
            case "map":
                return [f.pair(key, value)]
            case "map_values":
                return [(key, f.value(value))]
            case "map_values_with_key":
                return [(key, f.value_with_key(key, value))]
            case "select_key":
                return [(f.key(key, value), value)]
            case "unwindow":
                return [(key.key, value)]
            case "flat_map":
                return f.pairs(key, value)
            case "flat_map_values":
                return [(key, each) for each in f.values(value)]
        return same


class Totals(Stateless):
    def results(self, key, value):
        totals = self.state("totals")
        if key is None:
            return [(key, value)]
        if value is None:
            return [(key, totals.pop(key, None))]
        totals[key] = self.f.combine(totals.get(key), value)
        return [(key, totals[key])]


class PunctuatedTotals(Totals):
    def is_behind_cycle(self):
        return any(each.reads_from_cycle() for each in self.model.operators_of(self.task()))

    def task(self):
        return self.model.tasks[self.index]

    def after_record(self, task, timestamp):
        # Java's test driver runs the whole topology as one task.
        if task == self.task() or Rule.TIME_PER_TASK not in self.rules:
            self.clock(timestamp)
            self.catch_up()

    def partial_moves(self):
        tick = self.model.upcoming(self.index)
        is_between = tick and self.clock() < tick.timestamp < self.state("seen")["clock"]
        return [(self.move_to, tick.timestamp)] if is_between else []

    def move_to(self, time):
        self.state("time")["clock"] = time
        self.catch_up()

    def catch_up(self):
        now, schedule, interval = self.clock(), self.state("schedule"), self.node["interval"]
        if now >= schedule.get("next", 0):
            schedule["next"] = now - now % interval + interval
            for key, total in sorted(self.state("totals").items()):
                self.emit(Message(key, total, now))
