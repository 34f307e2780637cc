"""Seeded random scenarios. Times are milliseconds apart, so ties and boundaries are common."""

import random

from tests.conformance.functions import KEYS
from tests.conformance.scenario import SOURCES, TABLE_VIEWS, history_of, kind_of, window_of

STATELESS = (
    *("filter", "filter_not", "map", "map_values", "map_values_with_key", "select_key"),
    *("flat_map", "flat_map_values", "peek", "merge", "split", "repartition"),
)

# For each family and kind of node: the operators that may follow it, and their weights.
FAMILIES = {
    "tables": {
        "stream": dict.fromkeys(STATELESS, 1)
        | {"to_table": 4, "fold": 5, "cogroup": 2, "lookup_join": 7, "global_join": 3},
        "table": dict.fromkeys(TABLE_VIEWS, 2)
        | {"to_stream": 4, "table_fold": 4, "table_join": 6, "foreign_key_join": 4},
    },
    "windows": {
        "stream": dict.fromkeys(STATELESS, 1)
        | {"fold": 16, "cogroup": 4, "stream_join": 10, "process": 3, "process_values": 1}
        | {"to_table": 2},
        "table": {"suppress": 6, "to_stream": 3, "table_map_values": 1, "table_join": 1},
        "windowed": dict.fromkeys(TABLE_VIEWS, 1) | {"suppress": 9, "unwindow": 5, "table_fold": 1},
    },
}
# Stream joins multiply the output, and foreign-key joins the orders in which tasks can take turns.
# Java gives no order to two punctuations that are due at once.
AT_MOST = {"stream_join": 2, "foreign_key_join": 2, "process": 1}
SECOND_INPUT = {
    **dict.fromkeys(("merge", "cogroup", "stream_join"), "stream"),
    **dict.fromkeys(("lookup_join", "table_join", "foreign_key_join"), "table"),
    "global_join": "global",
}


def generate(family, seed, without=()):
    weights = {
        kind: {op: weight for op, weight in operators.items() if op not in without}
        for kind, operators in FAMILIES[family].items()
    }
    return _Generator(family, weights, random.Random(f"{family} {seed}")).scenario()


class _Generator:
    def __init__(self, family, weights, rng):
        self.family, self.weights, self.rng, self.nodes = family, weights, rng, []

    def scenario(self):
        rng = self.rng
        tip = self.source("table" if self.family == "tables" and self.chance(0.5) else "stream")
        for _ in range(rng.randint(3, 6)):
            if self.chance(0.15):
                tip = rng.choice(self.existing("stream", "table", "windowed"))
            tip = self.extend(tip)
        return {"nodes": self.nodes, "inputs": self.inputs()}

    def chance(self, probability):
        return self.rng.random() < probability

    def flags(self, **probabilities):
        return {name: 1 for name, probability in probabilities.items() if self.chance(probability)}

    def existing(self, *kinds):
        return [i for i in range(len(self.nodes)) if kind_of(self.nodes, i) in kinds]

    def add(self, node):
        self.nodes.append(node)
        return len(self.nodes) - 1

    def source(self, kind, versioned=0.25):
        if kind == "table":
            return self.add({"op": "table", **self.store(versioned)})
        return self.add({"op": "stream" if kind == "stream" else "global_table"})

    def store(self, versioned=0.0):
        if self.family == "tables" and self.chance(versioned):
            return {"store": 1, "history": self.rng.choice((0, 3, 8, 20, 100))}
        return self.flags(store=0.3)

    def second_input(self, op):
        kind = SECOND_INPUT[op]
        if self.existing(kind) and self.chance(0.3):
            return self.rng.choice(self.existing(kind))
        other = self.source(kind, versioned=0.6 if op == "lookup_join" else 0.25)
        if kind != "global" and self.chance(0.25):
            other = self.extend(other, TABLE_VIEWS if kind == "table" else STATELESS)
        return other

    def extend(self, tip, only=None):
        weights = self.weights[kind_of(self.nodes, tip)]
        used = [node["op"] for node in self.nodes]
        choices = [
            op for op in weights if op in (only or weights) and used.count(op) != AT_MOST.get(op)
        ]
        (op,) = self.rng.choices(choices, [weights[op] for op in choices])
        parents = [tip, self.second_input(op)] if op in SECOND_INPUT else [tip]
        if op in ("merge", "stream_join", "table_join", "foreign_key_join") and self.chance(0.4):
            parents.reverse()
        node = {"op": op, "in": parents, "salt": self.rng.randrange(9), **self.flags(nulls=0.25)}
        node |= self.settings(op, parents)
        if op == "merge" and parents[0] == parents[1]:  # Java would keep one of the two edges
            parents[0] = self.add({"op": "peek", "in": parents[:1]})
        if op == "lookup_join" and "grace" in node and node["how"] == "left":  # or Java throws
            parents[0] = self.add({"op": "keyed", "in": parents[:1]})
        return self.add(node)

    def settings(self, op, parents):
        choice = self.rng.choice
        folds = {"fold": choice(("count", "reduce", "aggregate"))}
        sides = {"how": choice(("inner", "left"))}
        all_sides = {"how": choice(("inner", "left", "outer"))}
        match op:
            case "split":
                return {"branch": choice(("even", "even", "test", "rest"))}
            case "to_table":
                return self.store(versioned=0.25)
            case "table_filter" | "table_filter_not" | "table_map_values":
                return {} if window_of(self.nodes, parents[0]) else self.store()
            case "fold":
                return folds | self.flags(rekey=0.25) | self.window(final=0.3)
            case "cogroup":
                return self.flags(rekey=0.2) | self.window(final=0)
            case "table_fold":
                return folds
            case "suppress":
                if window_of(self.nodes, parents[0]) and self.chance(0.7):
                    return {}
                return {"limit": choice((0, 1, 4, 10))}
            case "lookup_join":
                history = history_of(self.nodes, parents[1])
                if history and self.chance(0.6):
                    return sides | {"grace": self.rng.randrange(min(history, 9))}
                return sides
            case "global_join":
                return sides | self.flags(rekey=0.5)
            case "stream_join":
                spans = {"before": choice((0, 1, 3, 6)), "after": choice((0, 2, 3, 8))}
                return all_sides | spans | {"grace": choice((0, 1, 4, 10, 50))}
            case "table_join":
                return all_sides | self.store()
            case "foreign_key_join":
                return sides | self.store()
            case "process":
                return {"interval": choice((1, 5, 12))}
        return {}

    def window(self, final):
        if self.family == "tables" or self.chance(0.08):
            return {}
        choice = self.rng.choice
        kind = choice(("tumbling", "hopping", "sliding", "session"))
        window = {"window": kind, "size": choice((1, 3, 5, 10)), "grace": choice((0, 1, 3, 8, 20))}
        if kind == "hopping":
            window["advance"] = self.rng.randint((window["size"] + 3) // 4, window["size"])
        return window | self.flags(final=final)

    def inputs(self):
        rng = self.rng
        sources = [i for i, node in enumerate(self.nodes) if node["op"] in SOURCES]
        keys = KEYS[: rng.randint(1, 3)] if self.chance(0.3) else KEYS
        now, disorder = rng.choice((0, 0, 100)), rng.choice((0, 0.2, 0.4))
        inputs = []
        for step in range(rng.randint(15, 25) + 4 * len(sources)):
            now += 25 if self.chance(0.04) else rng.choice((0, 0, 1, 1, 2, 3, 5))
            behind = rng.randint(1, rng.choice((4, 20))) if self.chance(disorder) else 0
            key = None if self.chance(0.06) else rng.choice(keys)
            value = None if self.chance(0.15) else rng.randrange(30)
            header = f"h{step}" if self.chance(0.7) else ""
            inputs.append([rng.choice(sources), key, value, max(0, now - behind), header])
        return inputs
