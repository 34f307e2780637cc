"""Cuts a failing scenario down to a case small enough to read."""

from tests.conformance.scenario import SOURCES, history_of, kind_of, window_of


def shrink(scenario, fails):
    """Drop nodes and inputs for as long as `fails(scenario)` stays true."""
    while True:
        smaller = next(filter(fails, _smaller(scenario)), None)
        if smaller is None:
            return scenario
        scenario = smaller


def show(scenario, **outputs):
    """The nodes, then each input with what every side made of it."""
    lines = [f"node {index}: {node}" for index, node in enumerate(scenario["nodes"])]
    for step, (source, *record) in enumerate(scenario["inputs"]):
        lines.append(f"step {step}: node {source} <- {record}")
        for side, records in outputs.items():
            shown = [r[1:] for r in records if r.step == step and r.node != source]
            lines.append(f"  {side:>9}: {' '.join(map(str, shown))}")
    return "\n".join(lines)


def _smaller(scenario):
    nodes, inputs = scenario["nodes"], scenario["inputs"]
    used = {parent for node in nodes for parent in node.get("in", ())}
    for index in reversed(range(len(nodes))):
        if index not in used and len(nodes) > 1:
            yield _without(scenario, index, None)
    size = len(inputs) // 2
    while size:
        for start in reversed(range(0, len(inputs), size)):
            yield {"nodes": nodes, "inputs": inputs[:start] + inputs[start + size :]}
        size //= 2
    for index in used:
        for parent in nodes[index].get("in", ()):
            if all(f(nodes, parent) == f(nodes, index) for f in (kind_of, window_of, history_of)):
                yield _without(scenario, index, parent)


def _without(scenario, index, replacement):
    def moved(old):
        old = replacement if old == index else old
        return old - (old > index)

    nodes = [
        node if node["op"] in SOURCES else node | {"in": [moved(p) for p in node["in"]]}
        for position, node in enumerate(scenario["nodes"])
        if position != index
    ]
    inputs = [[moved(source), *rest] for source, *rest in scenario["inputs"] if source != index]
    return {"nodes": nodes, "inputs": inputs}
