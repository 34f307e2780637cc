"""What ends an input for good: flushing processors, and closing windows."""

from typing import Literal, NamedTuple

from pystreams.operators.processor import RunProcessor
from pystreams.topology.plan import Plan

# After the end of every window, with room to add a duration within 64 bits.
END_OF_INPUT_TIME = 1 << 61


class EndOfInputStep(NamedTuple):
    kind: Literal["processor", "clock"]
    name: str


def list_end_of_input_steps(plan: Plan) -> list[EndOfInputStep]:
    """Upstream steps come first. No result is late if each is drained before the next begins."""
    depth = {
        node.name: max(len(plan.upstream[source]) for source in plan.reached_by[node.name])
        for node in plan.order
    }
    steps: dict[EndOfInputStep, None] = {}
    for node in sorted(plan.order, key=lambda node: depth[node.name]):
        if isinstance(node.operator, RunProcessor):
            steps[EndOfInputStep("processor", node.name)] = None
        elif (spec := node.operator.clock) and spec.holds_back is not None:
            step = EndOfInputStep("clock", spec.name)
            steps.pop(step, None)  # a shared clock waits for its last operator
            steps[step] = None
    return list(steps)
