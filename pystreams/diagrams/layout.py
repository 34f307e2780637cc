"""Arranges the nodes of one sub-topology in rows, parents above children."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from pystreams.topology.plan import SubTopology

_HORIZONTAL_GAP, _VERTICAL_GAP = 16, 26
_SWEEP_COUNT = 3


@dataclass(eq=False)
class Box:
    """A node's box, or with no width, a dummy node where a long edge crosses a row."""

    width: float = 0
    height: float = 0
    x: float = 0  # its centre
    y: float = 0  # its top
    parents: list[Box] = field(default_factory=list)
    children: list[Box] = field(default_factory=list)


class LayeredLayout:
    """Sinks are in the last row, so that an edge can leave them downwards."""

    def __init__(self, sub: SubTopology, boxes: Mapping[str, Box], sinks: set[str]) -> None:
        depth: dict[str, int] = {}
        for node in sub.nodes:
            depth[node.name] = 1 + max((depth[parent] for parent in node.parents), default=-1)
        last = max(depth.values())
        depth.update(dict.fromkeys(sinks & depth.keys(), last))
        self._rows: list[list[Box]] = [[] for _ in range(last + 1)]
        self.paths: dict[tuple[str, str], list[Box]] = {}  # by parent and child
        for node in sub.nodes:
            self._rows[depth[node.name]].append(boxes[node.name])
            for parent in node.parents:
                rows = self._rows[depth[parent] + 1 : depth[node.name]]
                self.paths[parent, node.name] = _create_path(boxes[parent], rows, boxes[node.name])
        self.width = max(map(_get_row_width, self._rows))
        self._reduce_crossings()
        self.height = self._stack_rows()

    def translate(self, right: float, down: float) -> None:
        for row in self._rows:
            for box in row:
                box.x += right
                box.y += down

    def _reduce_crossings(self) -> None:
        for row in self._rows:
            self._position_row(row, [self.width / 2] * len(row))
        for _ in range(_SWEEP_COUNT):
            for row in self._rows[1:]:
                self._position_row(row, [fmean(c.x for c in box.parents or [box]) for box in row])
            for row in self._rows[-2::-1]:
                self._position_row(row, [fmean(c.x for c in box.children or [box]) for box in row])

    def _position_row(self, row: list[Box], target_positions: list[float]) -> None:
        """Move each box as close to its target x as its neighbours and the margins allow."""
        targets = dict(zip(row, target_positions, strict=True))
        row.sort(key=targets.__getitem__)
        edge = 0.0
        for box in row:
            box.x = max(targets[box], edge + box.width / 2)
            edge = box.x + box.width / 2 + _HORIZONTAL_GAP
        excess = fmean(box.x - targets[box] for box in row)
        excess, edge = min(excess, row[0].x - row[0].width / 2), self.width
        for box in reversed(row):
            box.x = min(box.x - excess, edge - box.width / 2)
            edge = box.x - box.width / 2 - _HORIZONTAL_GAP

    def _stack_rows(self) -> float:
        top = 0.0
        for row in self._rows:
            height = max(box.height for box in row)
            for box in row:
                box.y, box.height = top, height
            top += height + _VERTICAL_GAP
        return top - _VERTICAL_GAP


def _create_path(parent: Box, rows: list[list[Box]], child: Box) -> list[Box]:
    for row in rows:
        row.append(Box())
    path = [parent, *(row[-1] for row in rows), child]
    for upper, lower in pairwise(path):
        upper.children.append(lower)
        lower.parents.append(upper)
    return path


def _get_row_width(row: list[Box]) -> float:
    return sum(box.width + _HORIZONTAL_GAP for box in row) - _HORIZONTAL_GAP
