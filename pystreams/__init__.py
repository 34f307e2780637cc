"""Kafka Streams for Python."""

from typing import TYPE_CHECKING

from pystreams.lazy import create_lazy_exports

if TYPE_CHECKING:
    from pystreams import aggregations, debezium, errors, serdes, stores
    from pystreams.calendar_windows import CalendarWindows
    from pystreams.clients.consumer import Consumer
    from pystreams.clients.producer import Producer
    from pystreams.clients.topics import create_topics
    from pystreams.config import DeadLetter
    from pystreams.dsl.builder import StreamsBuilder
    from pystreams.dsl.grouped import CogroupedKStream, KGroupedStream, KGroupedTable
    from pystreams.dsl.stream import KStream
    from pystreams.dsl.stream_node import Store
    from pystreams.dsl.table import GlobalKTable, KTable
    from pystreams.dsl.windowed import WindowedCogroupedKStream, WindowedKStream
    from pystreams.error_context import ErrorContext
    from pystreams.operators.processor import Processor, ProcessorContext
    from pystreams.partitioning import Partitioner
    from pystreams.record import Record, Windowed
    from pystreams.runtime.kafka_streams import KafkaStreams
    from pystreams.security import Security
    from pystreams.sinks.base import Sink, SinkContext
    from pystreams.state.spec import StoreSpec
    from pystreams.topology.topology import Topology
    from pystreams.windows import (
        HoppingWindows,
        JoinWindows,
        SessionWindows,
        SlidingWindows,
        TumblingWindows,
    )
else:
    __getattr__, __dir__ = create_lazy_exports(
        __name__,
        {
            "CalendarWindows": "calendar_windows",
            "CogroupedKStream": "dsl.grouped",
            "Consumer": "clients.consumer",
            "DeadLetter": "config",
            "ErrorContext": "error_context",
            "GlobalKTable": "dsl.table",
            "HoppingWindows": "windows",
            "JoinWindows": "windows",
            "KGroupedStream": "dsl.grouped",
            "KGroupedTable": "dsl.grouped",
            "KStream": "dsl.stream",
            "KTable": "dsl.table",
            "KafkaStreams": "runtime.kafka_streams",
            "Partitioner": "partitioning",
            "Processor": "operators.processor",
            "ProcessorContext": "operators.processor",
            "Producer": "clients.producer",
            "Record": "record",
            "Security": "security",
            "SessionWindows": "windows",
            "Sink": "sinks.base",
            "SinkContext": "sinks.base",
            "SlidingWindows": "windows",
            "Store": "dsl.stream_node",
            "StoreSpec": "state.spec",
            "StreamsBuilder": "dsl.builder",
            "Topology": "topology.topology",
            "TumblingWindows": "windows",
            "Windowed": "record",
            "WindowedCogroupedKStream": "dsl.windowed",
            "WindowedKStream": "dsl.windowed",
            "aggregations": "aggregations",
            "create_topics": "clients.topics",
            "debezium": "debezium",
            "errors": "errors",
            "serdes": "serdes",
            "stores": "stores",
        },
    )

__all__ = [
    "CalendarWindows",
    "CogroupedKStream",
    "Consumer",
    "DeadLetter",
    "ErrorContext",
    "GlobalKTable",
    "HoppingWindows",
    "JoinWindows",
    "KGroupedStream",
    "KGroupedTable",
    "KStream",
    "KTable",
    "KafkaStreams",
    "Partitioner",
    "Processor",
    "ProcessorContext",
    "Producer",
    "Record",
    "Security",
    "SessionWindows",
    "Sink",
    "SinkContext",
    "SlidingWindows",
    "Store",
    "StoreSpec",
    "StreamsBuilder",
    "Topology",
    "TumblingWindows",
    "Windowed",
    "WindowedCogroupedKStream",
    "WindowedKStream",
    "aggregations",
    "create_topics",
    "debezium",
    "errors",
    "serdes",
    "stores",
]
