"""Runs a scenario on pystreams, as Scenarios.java does on Kafka Streams."""

import re
from datetime import timedelta
from functools import partial

import pystreams
from pystreams import Processor, StreamsBuilder, stores
from pystreams.operators.delayed_join import get_lookup_join
from pystreams.testing import TopologyTestDriver
from tests.conformance.functions import Functions
from tests.conformance.scenario import SOURCES, Output, by_node, text


def run(scenario, *, restarts=(), observed_nodes=None, **config):
    """What left the tapped nodes (by default all). Restarts come before the steps they number."""
    outputs = []
    with TopologyTestDriver(build(scenario["nodes"], observed_nodes), **config) as driver:
        for step, record in enumerate(scenario["inputs"]):
            if step in restarts:
                driver.restart()
            pipe(driver, record)
            outputs += read(driver, step)
    return by_node(outputs)


def pipe(driver, record):
    source, key, value, timestamp, header = record
    headers = [(header, None)] if header else []
    driver.input(f"in-{source}").pipe(key, value, timestamp=timestamp, headers=headers)


def read(driver, step):
    for record in driver.output("out").read():
        node, _, key = record.key.partition(":")
        header = "".join(name for name, _ in record.headers)
        yield Output(step, int(node), key or None, record.value, record.timestamp, header)


def build(nodes, observed_nodes=None):
    builder, built = StreamsBuilder(), []
    for index, node in enumerate(nodes):
        parents = [built[parent] for parent in node.get("in", ())]
        step = _Step(builder, index, node)
        result = step.source() if node["op"] in SOURCES else step.operator(*parents)
        if node["op"] != "global_table" and (observed_nodes is None or index in observed_nodes):
            stream = result.to_stream() if hasattr(result, "to_stream") else result
            stream.select_key(partial(_tagged, index)).to("out")
        built.append(result)
    return builder.build()


def find_inserted_repartitions(nodes):
    """Return the (node index, side) of each input that the planner repartitions in a cycle."""
    pattern = r"(?:join|store)-(\d+)(?:-(left|right|0|1))?-input-repartition"
    sources = build(nodes, observed_nodes=()).graph.get_sources().values()
    matches = filter(None, (re.fullmatch(pattern, source.label) for source in sources))
    return {(int(match[1]), int(match[2] in ("right", "1"))) for match in matches}


def find_detached_lookups(nodes):
    """Return the index of each stream-table join that the planner detaches from its table."""
    graph_nodes = build(nodes, observed_nodes=()).graph.nodes.values()
    return {
        int(node.name.removeprefix("join-"))
        for node in graph_nodes
        if (join := get_lookup_join(node.operator)) and join.is_detached
    }


def _tagged(index, key, value):
    return f"{index}:{text(key) or ''}"


class _Step:
    def __init__(self, builder, index, node):
        self.builder, self.index, self.node, self.f = builder, index, node, Functions(node)
        self.name = f"store-{index}"

    def millis(self, field):
        return timedelta(milliseconds=self.node[field])

    def store(self):
        if "history" in self.node:
            return stores.versioned(self.name, history=self.millis("history"))
        return self.name if "store" in self.node else None

    def source(self):
        op, topic = self.node["op"], f"in-{self.index}"
        if op == "stream":
            return self.builder.stream(topic)
        return getattr(self.builder, op)(topic, store=self.store())

    def operator(self, first, second=None):
        f, node, op = self.f, self.node, self.node["op"]
        functions = {
            "filter": f.test,
            "filter_not": f.even,
            "peek": f.test,
            "select_key": f.key,
            "map": f.pair,
            "map_values": f.value,
            "map_values_with_key": f.value_with_key,
            "flat_map": f.pairs,
            "flat_map_values": f.values,
        }
        match op:
            case _ if op in functions:
                return getattr(first, op)(functions[op])
            case "table_filter" | "table_filter_not" | "table_map_values":
                method = op.removeprefix("table_")
                return getattr(first, method)(functions[method], store=self.store())
            case "keyed":
                return first.filter(lambda key, value: key is not None)
            case "merge":
                return first.merge(second)
            case "split":
                return first.split({"even": f.even, "test": f.test}, default="rest")[node["branch"]]
            case "repartition" | "to_stream":
                return getattr(first, op)()
            case "to_table":
                return first.to_table(store=self.store(), name=f"table-{self.index}")
            case "unwindow":
                return first.to_stream().select_key(lambda window, value: window.key)
            case "fold":
                return self.fold(self.windowed(self.grouped(first)), **self.merger())
            case "cogroup":
                both = self.grouped(first).cogroup(f.adder)
                both = both.cogroup(self.grouped(second), f.subtractor)
                return self.windowed(both).aggregate(f.start, store=self.name, **self.merger())
            case "table_fold":
                subtractors = {"reduce": f.remove, "aggregate": f.subtractor}
                subtractor = subtractors.get(node["fold"])
                return self.fold(first.group_by(f.pair), subtractor=subtractor)
            case "suppress":
                until = self.millis("limit") if "limit" in node else "window_closes"
                return first.suppress(until, name=self.name)
            case "process" | "process_values":
                self.builder.add_state_store(stores.key_value(self.name))
                return getattr(first, op)(partial(_Totals, self), stores=[self.name])
        join = getattr(
            first, {"inner": "join", "left": "left_join", "outer": "outer_join"}[node["how"]]
        )
        return join(second, f.join, name=f"join-{self.index}", **self.join_options())

    def join_options(self):
        match self.node["op"]:
            case "lookup_join":
                return {"grace": self.millis("grace")} if "grace" in self.node else {}
            case "global_join":
                return {"key": self.f.key} if "rekey" in self.node else {}
            case "stream_join":
                before, after, grace = map(self.millis, ("before", "after", "grace"))
                return {"windows": pystreams.JoinWindows(before, after, grace=grace)}
            case "foreign_key_join":
                return {"foreign_key": self.f.foreign_key, "store": self.store()}
        return {"store": self.store()}

    def grouped(self, stream):
        return stream.group_by(self.f.key) if "rekey" in self.node else stream.group_by_key()

    def windowed(self, groups):
        if "window" not in self.node:
            return groups
        kind = getattr(pystreams, f"{self.node['window'].title()}Windows")
        spans = [self.millis(field) for field in ("size", "advance") if field in self.node]
        emit = {"emit": "final"} if "final" in self.node else {}
        return groups.windowed_by(kind(*spans, grace=self.millis("grace")), **emit)

    def merger(self):
        merges = self.node.get("window") == "session" and self.node.get("fold") != "reduce"
        return {"merger": self.f.merger} if merges else {}

    def fold(self, groups, **functions):
        match self.node["fold"]:
            case "count":
                return groups.count(store=self.name)
            case "reduce":
                return groups.reduce(self.f.combine, store=self.name, **functions)
        return groups.aggregate(self.f.start, self.f.adder, store=self.name, **functions)


class _Totals(Processor):
    """Keeps a total for each key, and may report all of them on a stream-time schedule."""

    def __init__(self, step):
        self.step = step

    def init(self):
        self.totals = self.context.store(self.step.name)
        if "interval" in self.step.node:
            self.context.schedule(self.step.millis("interval"), self.report)

    def report(self, now):
        for key, total in self.totals.all():
            self.context.forward(key, total)

    def process(self, record):
        result = record.value
        if record.key is not None:
            result = self.totals.get(record.key)
            if record.value is None:
                self.totals.delete(record.key)
            else:
                result = self.step.f.combine(result, record.value)
                self.totals.put(record.key, result)
        self.context.forward(record.key, result)
