"""Keys and values as bytes. Keys default to `String()`, and values to `Json()`.

Every serde has the methods of `Serde`. The built-in ones raise `SerializationError` for a value
that does not fit, or bytes that do not decode.
"""

from typing import TYPE_CHECKING

from pystreams.lazy import create_lazy_exports
from pystreams.serdes.avro.values import AvroRecord
from pystreams.serdes.base import Serde
from pystreams.serdes.json import Json
from pystreams.serdes.primitives import (
    Boolean,
    Bytes,
    Double,
    Float,
    Int,
    Long,
    Short,
    String,
    Uuid,
)
from pystreams.serdes.windowed import SessionWindowed, TimeWindowed

if TYPE_CHECKING:
    from pystreams.serdes.avro.classes import AvroType
    from pystreams.serdes.avro.logical import OutOfRangeTime
    from pystreams.serdes.avro.serde import Avro
    from pystreams.serdes.in_memory_registry import InMemoryRegistry
    from pystreams.serdes.json_schema import JsonSchema
    from pystreams.serdes.protobuf import Protobuf
    from pystreams.serdes.registry.base import Reference, Schema
    from pystreams.serdes.registry.client import RegistryClient
    from pystreams.serdes.registry.oauth import OAuth
else:
    __getattr__, __dir__ = create_lazy_exports(
        __name__,
        {
            "Avro": "avro.serde",
            "AvroType": "avro.classes",
            "InMemoryRegistry": "in_memory_registry",
            "JsonSchema": "json_schema",
            "Protobuf": "protobuf",
            "OAuth": "registry.oauth",
            "OutOfRangeTime": "avro.logical",
            "Reference": "registry.base",
            "RegistryClient": "registry.client",
            "Schema": "registry.base",
        },
    )

__all__ = [
    "Avro",
    "AvroRecord",
    "AvroType",
    "Boolean",
    "Bytes",
    "Double",
    "Float",
    "InMemoryRegistry",
    "Int",
    "Json",
    "JsonSchema",
    "Long",
    "OAuth",
    "OutOfRangeTime",
    "Protobuf",
    "Reference",
    "RegistryClient",
    "Schema",
    "Serde",
    "SessionWindowed",
    "Short",
    "String",
    "TimeWindowed",
    "Uuid",
]
