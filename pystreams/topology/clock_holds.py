"""Which clocks of a task wait for the results that another of its clocks has yet to emit.

A partition emits a delayed result when its own next record arrives, which may be much later than
on one partition. Other input must not meanwhile close the windows, or expire the rows, that the
result needs.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from pystreams.operators.delayed_join import DelayedJoin
from pystreams.topology.plan import SubTopology


class ClockInputs(NamedTuple):
    upstream_clocks: frozenset[str]  # those whose due results can reach it
    can_overtake: bool  # records also reach it by a path that avoids one of them


class _Paths(NamedTuple):
    below: set[str]  # the nodes that a clock's results can reach
    bypassing: set[str]  # the nodes that a record can reach without passing its operator


class DelayedResultPaths:
    def __init__(self, sub: SubTopology) -> None:
        emitters = defaultdict[str, set[str]](set)
        for node in sub.nodes:
            spec = node.operator.clock
            if spec and spec.emits_when_due and spec.holds_back is not None:
                emitters[spec.name].add(node.name)
        self._by_clock = {name: _trace_paths(sub, nodes) for name, nodes in emitters.items()}
        operators = (node.operator for node in sub.nodes)
        self._grace_clocks = {
            each.clock.name for each in operators if isinstance(each, DelayedJoin)
        }

    def find_inputs(self, nodes: Collection[str], *, is_versioned_store: bool) -> ClockInputs:
        """`nodes` are those that use one clock."""
        upstream = {name for name, paths in self._by_clock.items() if paths.below & {*nodes}}
        if is_versioned_store:  # it releases the waiting records itself, before versions expire
            upstream -= self._grace_clocks
        can_overtake = any(self._by_clock[name].bypassing & {*nodes} for name in upstream)
        return ClockInputs(frozenset(upstream), can_overtake)


def _trace_paths(sub: SubTopology, emitters: set[str]) -> _Paths:
    below, bypassing = set[str](), set[str]()
    for node in sub.nodes:
        if any(parent in emitters or parent in below for parent in node.parents):
            below.add(node.name)
        if node.name not in emitters and (not node.parents or bypassing.intersection(node.parents)):
            bypassing.add(node.name)
    return _Paths(below, bypassing)
