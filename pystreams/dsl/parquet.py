"""Ending a stream in Parquet files."""

import dataclasses
import hashlib
from typing import Any

from pystreams import serdes
from pystreams.dsl.stream_node import StreamNode, get_default_name
from pystreams.errors import TopologyError
from pystreams.lazy import import_extra
from pystreams.serdes import Serde
from pystreams.sinks.parquet.options import Options, Url
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import validate_name, validate_serde

_SCHEMAS: dict[type, Any] = {
    serdes.Boolean: "boolean",
    serdes.Bytes: "bytes",
    serdes.Double: "double",
    serdes.Float: "float",
    serdes.Int: "int",
    serdes.Long: "long",
    serdes.Short: "int",
    serdes.String: "string",
    serdes.Uuid: {"type": "string", "logicalType": "uuid"},
}


def add_sink(
    stream_node: StreamNode,
    url: Url,
    options: Options,
    *,
    schema: Any,
    value_serde: Serde | None,
    topic: str | None,
    store: str | None,
    name: str | None,
) -> None:
    import_extra("pyarrow", "parquet")
    from pystreams.sinks.parquet.file_system import create_file_system
    from pystreams.sinks.parquet.sink import ParquetSink
    from pystreams.sinks.parquet.staging import STORE_PURPOSE

    graph, file_system = stream_node.graph_builder.graph, create_file_system(url, options.s3)
    label = validate_name(
        stream_node.origin if topic is None else topic, "the files' topic directory"
    )
    operators = [node.operator for node in graph.nodes.values()]
    taken = {
        (each.file_system.url, each.topic) for each in operators if isinstance(each, ParquetSink)
    }
    if (file_system.url, label) in taken:
        raise TopologyError(
            f"two sinks would write {file_system.url}/topics/{label}: "
            "give one another URL or topic=, or merge their streams"
        )
    digest = hashlib.blake2b(file_system.url.encode(), digest_size=4).hexdigest()
    store = get_default_name(label, "parquet", digest) if store is None else store
    graph.add_store(StoreSpec(store, "buffer", purpose=STORE_PURPOSE))
    values = _get_schema_serde(schema, validate_serde(value_serde) or stream_node.values)
    by_input_topic = topic is None and _reads_several_topics(stream_node)
    sink = ParquetSink(file_system, label, by_input_topic, values, store, options)
    stream_node.add_child("KSTREAM-PARQUET", name, sink, [store])


def _get_schema_serde(schema: Any, serde: Serde) -> serdes.Avro:
    """A serde that knows each value's schema."""
    if schema is None:
        if isinstance(serde, serdes.Avro):
            return serde
        is_typed = isinstance(serde, serdes.Json) and dataclasses.is_dataclass(serde.type)
        schema = vars(serde)["type"] if is_typed else _SCHEMAS.get(type(serde))
    if schema is None:
        raise TopologyError(
            f"to_parquet cannot tell the columns of values that are {serde!r}: give it schema= "
            "(a dataclass, an Avro schema or a schema file), or value_serde=serdes.Avro(...) if "
            "the values were read as Avro"
        )
    return serdes.Avro(schema, registry=serdes.InMemoryRegistry())


def _reads_several_topics(stream_node: StreamNode) -> bool:
    """Whether the records come from one source alone, which has a list or pattern of topics."""
    sources = stream_node.graph_builder.graph.get_sources()
    source, *others = (sources[name] for name in stream_node.sources)
    return not others and not (isinstance(source.topics, tuple) and len(source.topics) == 1)
