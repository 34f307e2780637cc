"""A plan as a Mermaid flowchart."""

from pystreams.diagrams.labels import find_topic_links, get_label_lines, get_node_kind, get_title
from pystreams.topology.plan import Plan


def render_mermaid(plan: Plan) -> str:
    ids = {node.name: f"n{number}" for number, node in enumerate(plan.order)}
    lines = ["flowchart TB"]
    for sub in plan.sub_topologies:
        lines.append(f'  subgraph sub{sub.number}["{get_title(sub)}"]')
        for node in sub.nodes:
            label = "<br>".join(map(_escape, get_label_lines(node)))
            shape = {"processor": '["{}"]', "stateful": '[("{}")]'}.get(
                get_node_kind(node), '(["{}"])'
            )
            lines.append(f"    {ids[node.name]}{shape.format(label)}")
        lines.append("  end")
    lines += [f"  {ids[p]} --> {ids[node.name]}" for node in plan.order for p in node.parents]
    lines += [f"  {ids[sink]} -.-> {ids[source]}" for sink, source in find_topic_links(plan)]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    return "".join(c if c.isalnum() or c in " .,-_" else f"#{ord(c)};" for c in text)
