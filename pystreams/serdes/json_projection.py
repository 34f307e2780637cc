"""Decodes only some fields of untyped JSON objects."""

from collections.abc import Collection
from typing import Any, TypedDict

from pystreams.serdes.base import Codec
from pystreams.serdes.json import make_decoder


def project_codec(codec: Codec, fields: Collection[str]) -> Codec:
    """Return a codec whose objects may lack all but `fields`. The others must be valid JSON."""
    create_typed_dict: Any = TypedDict
    projection = create_typed_dict("Projection", dict.fromkeys(fields, Any), total=False)
    decode_fields = make_decoder(projection | list | str | int | float | bool | None)

    def decode_many(batch: list[bytes]) -> list[Any]:
        b" ".join(batch).decode()  # msgspec does not check the encoding of text that it skips
        return list(map(decode_fields, batch))

    def decode(data: bytes) -> Any:
        try:
            return decode_many([data])[0]
        except Exception:
            pass  # the full decoder raises the error that users see
        return codec.decode(data)

    return codec._replace(decode=decode, decode_many=decode_many)
