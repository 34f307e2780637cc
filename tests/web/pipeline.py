"""The app of the dashboard tests. It has its own module so that other processes can import it."""

from pystreams.web import serve
from tests.web.instances import TOKEN


def build_pipeline(builder, name, on_record=lambda value: None):
    (
        builder.stream(name, name="orders")
        .map_values(lambda value: 1 / 0 if value == "zero" else value, name="price")
        .repartition(name="by-key")
        .peek(lambda key, value: on_record(value), name="enrich")
        .map_values(lambda value: {}["<b>sku</b>"] if value == "unknown" else value, name="look-up")
        .group_by_key()
        .count(store="counts")
        .to_stream()
        .to(f"{name}-out", name="publish")
    )


def serve_on_port(app, port):
    serve(app, port=port, token=TOKEN)
