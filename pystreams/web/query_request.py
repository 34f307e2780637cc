"""Parses the parameters of a store query."""

import base64
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from pystreams.durations import END_OF_TIME
from pystreams.errors import AccessError, UnavailableError
from pystreams.state.key_value import KeyedStore
from pystreams.state.layout import get_prefix_end
from pystreams.state.typed import TypedStore
from pystreams.state.windowed import WindowedStore
from pystreams.web.http_errors import HttpError
from pystreams.web.reads import Limit, ScanPosition, StoreRead, Time
from pystreams.web.values import get_key_notation, parse_key

_PAGING_PARAMETERS = ("reverse", "limit", "cursor")
_COMMON_PARAMETERS = ("key", "stale", "partition")


class _Parameters(msgspec.Struct):
    key: str | None = None
    low: str | None = None
    high: str | None = None
    prefix: str | None = None
    start: Time = 0
    end: Time = END_OF_TIME
    as_of: Time = END_OF_TIME
    reverse: bool = False
    limit: Limit = 100
    cursor: str | None = None
    stale: bool = False
    partition: Annotated[int, msgspec.Meta(ge=0)] | None = None


class QueryRequest(NamedTuple):
    read: StoreRead
    key: Any  # deserialized
    partition: int | None
    is_lookup: bool  # the response is one row, not a page


def parse_query_request(store: TypedStore, raw_parameters: Mapping[str, str]) -> QueryRequest:
    _check_names(store, raw_parameters)
    try:
        parameters = msgspec.convert(raw_parameters, _Parameters, strict=False)
    except msgspec.ValidationError as error:
        raise HttpError("bad_request", str(error).replace("$.", "")) from None
    read = StoreRead(store.name, start=parameters.start, end=parameters.end, as_of=parameters.as_of)
    read.reverse, read.limit, read.stale = parameters.reverse, parameters.limit, parameters.stale
    read.after = _decode_cursor(parameters.cursor) if parameters.cursor else None
    try:
        key = _add_keys(store, parameters, read)
    except UnavailableError, AccessError:
        raise
    except Exception as error:  # whatever a serde raises
        serde = store.spec.keys
        reason = error.__cause__ or error
        raise HttpError(
            "bad_request",
            f"store {store.name!r} takes keys of {type(serde).__name__}, written as "
            f"{get_key_notation(serde)}: {reason}",
        ) from None
    is_lookup = parameters.key is not None and isinstance(store, KeyedStore)
    return QueryRequest(read, key, parameters.partition, is_lookup)


def encode_cursor(position: ScanPosition) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(position)).decode().rstrip("=")


def _decode_cursor(cursor: str) -> ScanPosition:
    try:
        position: ScanPosition = msgspec.msgpack.decode(
            base64.urlsafe_b64decode(cursor + "=="), type=ScanPosition
        )
    except ValueError, msgspec.DecodeError:
        raise HttpError("bad_request", "cursor must be the `next` of an earlier page") from None
    return position


def _check_names(store: TypedStore, raw_parameters: Mapping[str, str]) -> None:
    """Reject unknown parameters, since ignoring one would silently change the query."""
    allowed_names: tuple[str, ...]
    if not isinstance(store, KeyedStore):
        allowed_names = ("start", "end", *_PAGING_PARAMETERS)
    elif "key" in raw_parameters:
        allowed_names = ("as_of",) if store.spec.kind == "versioned" else ()
    else:
        allowed_names = (
            ("prefix", *_PAGING_PARAMETERS)
            if "prefix" in raw_parameters
            else ("low", "high", "prefix", *_PAGING_PARAMETERS)
        )
    allowed_names += _COMMON_PARAMETERS
    for name in raw_parameters.keys() - set(allowed_names):
        raise HttpError(
            "bad_request",
            f"this read of a {store.spec.kind} store takes {', '.join(allowed_names)}; "
            f"not {name!r}",
        )


def _add_keys(store: TypedStore, parameters: _Parameters, read: StoreRead) -> Any:
    def parse_non_null_key(text: str) -> Any:
        if (key := parse_key(store.spec.keys, text)) is None:
            raise ValueError("a key cannot be null")
        return key

    if parameters.key is not None:
        key = parse_non_null_key(parameters.key)
        read.key = bytes(store.encode_key(key))
        return key
    if isinstance(store, WindowedStore):
        read.low, read.high = store.get_scan_bounds(parameters.start, parameters.end)
        return None
    assert isinstance(store, KeyedStore)
    if parameters.prefix is None:
        low, high = (
            None if text is None else parse_non_null_key(text)
            for text in (parameters.low, parameters.high)
        )
        read.low, read.high = store.get_range_bounds(low, high)
    elif (
        get_key_notation(store.spec.keys) == "text"
    ):  # a prefix need not be a valid key, such as a UUID
        read.low = parameters.prefix.encode()
        read.high = get_prefix_end(read.low)
    else:
        read.low, read.high, read.spelled_prefix = store.get_prefix_bounds(
            parse_non_null_key(parameters.prefix)
        )
    return None
