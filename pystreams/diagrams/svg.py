"""A plan as a self-contained SVG image."""

from html import escape
from itertools import pairwise

from pystreams.diagrams.labels import (
    NodeKind,
    find_topic_links,
    get_label_lines,
    get_node_kind,
    get_title,
)
from pystreams.diagrams.layout import Box, LayeredLayout
from pystreams.topology.graph import Node
from pystreams.topology.plan import Plan, SubTopology

# Fill and outline. They are attributes, so that any style sheet overrides them.
_NODE_COLORS: dict[NodeKind, tuple[str, str]] = {
    "source": ("#e3f4e8", "#3d8b58"),
    "processor": ("#ffffff", "#8793a1"),
    "stateful": ("#fff3d9", "#b9851b"),
    "sink": ("#e3edfb", "#3d6fb5"),
}
_TEXT_COLOR, _DETAIL_COLOR, _EDGE_COLOR, _LINK_COLOR = "#1c2530", "#55616f", "#6b7785", "#8250c8"
_CHARACTER_WIDTH, _LINE_HEIGHT, _PADDING, _LINK_SPACING = (
    7.3,
    16,
    14,
    8,
)  # in pixels, for a 12 px monospaced font
_MAX_LABEL_LENGTH = 64
_LIVE_WIDTH = 30 * _CHARACTER_WIDTH
_HEADER_HEIGHT = 2 * _LINE_HEIGHT + _PADDING


def render_svg(plan: Plan) -> str:
    """Sub-topologies side by side. The group of each has `data-sub`, and that of each node
    `data-node`. Those of sub-topologies, sources and sinks hold an empty
    `<text class="live">`."""
    boxes = {node.name: _measure_node(node) for node in plan.order}
    sinks = {node.name for node in plan.order if get_node_kind(node) == "sink"}
    topic_links = find_topic_links(plan)
    parts: list[str] = []
    lefts, bottoms, right = [], [], 0.0
    for sub in plan.sub_topologies:
        inbound_count = sum(source in sub.sources for _, source in topic_links)
        layout = LayeredLayout(sub, boxes, sinks)
        left = right + _PADDING + _LINK_SPACING * inbound_count
        top = (
            _PADDING
            + _HEADER_HEIGHT
            + _LINK_SPACING * inbound_count
            + (_PADDING if inbound_count else 0)
        )
        layout.translate(left + _PADDING, top)
        right, bottom = left + layout.width + 2 * _PADDING, top + layout.height + _PADDING
        lefts.append(left)
        bottoms.append(bottom)
        parts.append(_render_sub_topology(sub, left, right, bottom))
        for (_, child), path in layout.paths.items():
            parts.append(_render_edge(path, is_late=plan.graph.nodes[child].takes_late))
        parts += [_render_node(node, boxes[node.name]) for node in sub.nodes]
    height = max(bottoms, default=0)
    inbound_counts = [0] * len(lefts)
    for number, (sink, source) in enumerate(topic_links, 1):
        start, end = (
            plan.sub_topology_by_node[sink].number,
            plan.sub_topology_by_node[source].number,
        )
        crossed_bottoms = bottoms[start:end] if start < end else bottoms[end : start + 1]
        inbound_counts[end] += 1
        link_y, link_margin = (
            max(crossed_bottoms) + _LINK_SPACING * number,
            _LINK_SPACING * inbound_counts[end],
        )
        first, last = boxes[sink], boxes[source]
        route = (
            f"M{first.x:.0f} {first.y + first.height:.0f}V{link_y:.0f}"
            f"H{lefts[end] - link_margin:.0f}"
            f"V{last.y - _LINK_SPACING - link_margin:.0f}H{last.x:.0f}V{last.y:.0f}"
        )
        parts.append(_render_arrow(route, "flow", _LINK_COLOR, dashed=True))
        height = max(height, link_y)
    width, height = round(right + _PADDING), round(height + _PADDING)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" font-family="ui-monospace, Menlo, Consolas, monospace" font-size="12" '
        'role="img" aria-label="Topology">\n'
        '<marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" '
        f'orient="auto"><path d="M0 0L8 4L0 8z" fill="{_EDGE_COLOR}"/></marker>\n'
        + "".join(f"{part}\n" for part in parts)
        + "</svg>\n"
    )


def _truncate(line: str) -> str:
    half = _MAX_LABEL_LENGTH // 2
    return line if len(line) <= _MAX_LABEL_LENGTH else f"{line[: half - 1]}…{line[-half:]}"


def _escape(text: str) -> str:
    return escape("".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text))


def _measure_node(node: Node) -> Box:
    lines, kind = get_label_lines(node), get_node_kind(node)
    width = max(_CHARACTER_WIDTH * len(_truncate(line)) for line in lines)
    return Box(
        max(width, _LIVE_WIDTH * (kind == "source")) + _PADDING,
        _LINE_HEIGHT * (len(lines) + (kind in ("source", "sink"))) + _PADDING,
    )


def _render_sub_topology(sub: SubTopology, left: float, right: float, bottom: float) -> str:
    x = f'x="{left + _PADDING:.0f}"'
    return (
        f'<g class="sub" data-sub="{sub.number}"><rect x="{left:.0f}" y="{_PADDING}" '
        f'width="{right - left:.0f}" height="{bottom - _PADDING:.0f}" rx="10" fill="#f5f7fa" '
        f'stroke="#cfd6de"/>'
        f'<text class="name" {x} y="{_PADDING + _LINE_HEIGHT + 4}" font-weight="bold" '
        f'fill="{_TEXT_COLOR}">{get_title(sub)}</text>'
        f'<text class="live" {x} y="{_PADDING + 2 * _LINE_HEIGHT + 4}" '
        f'fill="{_DETAIL_COLOR}"></text></g>'
    )


def _render_node(node: Node, box: Box) -> str:
    kind, (name, *details) = get_node_kind(node), get_label_lines(node)
    fill, stroke = _NODE_COLORS[kind]
    rows = [("name", _TEXT_COLOR, name), *(("detail", _DETAIL_COLOR, line) for line in details)]
    if kind in ("source", "sink"):
        rows.append(("live", _TEXT_COLOR, ""))
    top = box.y + (box.height - _LINE_HEIGHT * len(rows)) / 2 - 4
    texts = "".join(
        f'<text class="{role}" x="{box.x:.0f}" y="{top + _LINE_HEIGHT * number:.0f}" '
        f'fill="{color}">{_escape(_truncate(line))}</text>'
        for number, (role, color, line) in enumerate(rows, 1)
    )
    return (
        f'<g class="node {kind}" data-node="{_escape(name)}" text-anchor="middle">'
        f"<title>{_escape('; '.join([name, *details]))}</title>"
        f'<rect x="{box.x - box.width / 2:.0f}" y="{box.y:.0f}" width="{box.width:.0f}" '
        f'height="{box.height:.0f}" rx="6" fill="{fill}" stroke="{stroke}"/>{texts}</g>'
    )


def _render_edge(path: list[Box], *, is_late: bool) -> str:
    route = f"M{path[0].x:.0f} {path[0].y + path[0].height:.0f}"
    for upper, lower in pairwise(path):
        start, end = upper.y + upper.height, lower.y
        route += (
            f"V{start:.0f}C{upper.x:.0f} {start + 14:.0f} {lower.x:.0f} {start + 4:.0f} "
            f"{lower.x:.0f} {end - 7:.0f}V{end:.0f}"
        )
    return _render_arrow(route, "edge", _EDGE_COLOR, dashed=is_late)


def _render_arrow(route: str, role: str, color: str, *, dashed: bool) -> str:
    dashes = ' stroke-dasharray="5 3"' if dashed else ""
    return (
        f'<path class="{role}" d="{route}" fill="none" stroke="{color}" stroke-width="1.2"'
        f'{dashes} marker-end="url(#arrow)"/>'
    )
