"""JSON through Pydantic, which would otherwise read decimals as floats."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, get_args

import msgspec

from pystreams.errors import SerializationError
from pystreams.serdes.json_checks import Location, find_non_finite

type CoreSchema = Mapping[str, Any]

# Keys of a core schema under which other schemas validate the same input.
_SAME_INPUT_KEYS = ("schema", "json_schema", "lax_schema", "arguments_schema")
_JSON_DECODER = json.JSONDecoder(parse_float=msgspec.Raw, parse_constant=msgspec.Raw)


def uses_pydantic(annotation: Any) -> bool:
    is_model = hasattr(annotation, "__pydantic_core_schema__")
    return is_model or any(map(uses_pydantic, get_args(annotation)))


class PydanticJson:
    def __init__(self, annotation: Any) -> None:
        import pydantic

        self._adapter = pydantic.TypeAdapter(annotation)
        self._validation_error = pydantic.ValidationError
        self._quote_decimals: Callable[[bytes], bytes] | None = None

    def encode(self, value: Any) -> bytes:
        model = self._validate(self._adapter.validate_python, value)
        return self._adapter.dump_json(model, by_alias=True, round_trip=True, warnings="error")

    def decode(self, data: bytes) -> Any:
        if self._quote_decimals is None:
            self._adapter.rebuild()  # a model may refer to classes that were defined after it
            self._quote_decimals = _make_decimal_quoter(self._adapter.core_schema)
        return self._validate(self._adapter.validate_json, self._quote_decimals(data))

    def find_non_finite(self, value: Any) -> Location | None:
        """Return a NaN or an infinity, unless the model is configured to preserve them."""
        model = self._adapter.validate_python(value)
        found = find_non_finite(self._adapter.dump_python(model, mode="json", by_alias=True))
        if found is None:
            return None
        written = json.loads(self.encode(model))
        for key in found[0]:
            written = written[key]
        return found if written is None else None

    def _validate(self, validate: Callable[[Any], Any], given: Any) -> Any:
        try:
            return validate(given)
        except self._validation_error as error:  # its own message quotes the input
            first = error.errors()[0]
            location = ".".join(map(str, first["loc"])) or "the value"
            raise SerializationError(f"{location}: {first['msg']}") from None


def _make_decimal_quoter(root: CoreSchema) -> Callable[[bytes], bytes]:
    """Pydantic reads a string as a Decimal exactly, so numbers bound for one are quoted."""
    schemas = list(_walk_schemas(root))
    if not any(each.get("type") == "decimal" for each in schemas):
        return bytes
    quoter = _DecimalQuoter({each["ref"]: each for each in schemas if type(each.get("ref")) is str})

    def quote_decimals(data: bytes) -> bytes:
        try:
            document = _JSON_DECODER.decode(data.decode())
        except ValueError:  # Pydantic will report it
            return data
        return msgspec.json.encode(quoter.quote(document, [root]))

    return quote_decimals


def _walk_schemas(node: Any) -> Iterator[CoreSchema]:
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list | tuple):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _walk_schemas(child)


class _DecimalQuoter:
    """Walks a JSON document together with the core schemas that may validate each node."""

    def __init__(self, definitions: dict[str, CoreSchema]) -> None:
        self._definitions = definitions

    def quote(self, node: Any, candidates: list[CoreSchema]) -> Any:
        if not candidates or not isinstance(node, dict | list | msgspec.Raw):
            return node
        schemas = list(self._unwrap(candidates, node))
        if isinstance(node, dict):
            return {
                key: self.quote(each, _get_children(schemas, key)) for key, each in node.items()
            }
        if isinstance(node, list):
            return [self.quote(each, _get_children(schemas, n)) for n, each in enumerate(node)]
        types = {each["type"] for each in schemas}
        # In a union with one of these, quoting would change which member is chosen.
        is_decimal = "decimal" in types and types.isdisjoint({"float", "str", "any"})
        return bytes(node).decode() if is_decimal else node

    def _unwrap(self, schemas: Iterable[CoreSchema], node: Any) -> Iterator[CoreSchema]:
        """Replace references, unions and wrappers with the schemas inside them."""
        for schema in schemas:
            if schema["type"] == "definition-ref":
                inner = [self._definitions[schema["schema_ref"]]]
            elif schema["type"] == "tagged-union":
                inner = _get_tagged_choices(schema, node)
            elif schema["type"] == "union":
                inner = [each[0] if type(each) is tuple else each for each in schema["choices"]]
            elif schema["type"] == "chain":
                inner = schema["steps"]
            else:
                inner = [schema[key] for key in _SAME_INPUT_KEYS if type(schema.get(key)) is dict]
            yield from self._unwrap(inner, node) if inner else [schema]


def _get_tagged_choices(union: CoreSchema, node: Any) -> list[CoreSchema]:
    name, choices = union["discriminator"], union["choices"]
    tag = node.get(name) if isinstance(name, str) and isinstance(node, dict) else None
    is_known = isinstance(tag, str | int) and tag in choices
    return [choices[tag]] if is_known else list(choices.values())


def _get_children(schemas: list[CoreSchema], key: str | int) -> list[CoreSchema]:
    """Return the schemas that may validate the entry `key` of an object or an array."""
    children = []
    for schema in schemas:
        for (first, *rest), child in _iterate_fields(schema):
            if first == key:
                # The rest of an AliasPath is followed at the next level.
                nested = {"validation_alias": rest, "schema": child}
                children.append({"type": "alias-path", "fields": {"": nested}} if rest else child)
        items = schema.get("items_schema")
        if isinstance(key, str):
            children += [schema["values_schema"]] if "values_schema" in schema else []
        elif isinstance(items, list):  # a tuple, whose last item may repeat
            children += items[key : key + 1] or items[-1:]
        elif items:
            children.append(items)
    return children


def _iterate_fields(schema: CoreSchema) -> Iterator[tuple[list[Any], CoreSchema]]:
    """Yield each field of a model, dataclass, TypedDict or NamedTuple under each of its paths."""
    fields = schema.get("fields") or schema.get("arguments_schema") or ()
    named = fields.items() if isinstance(fields, dict) else ((f["name"], f) for f in fields)
    for index, (name, field) in enumerate(named):
        alias = field.get("validation_alias", name)
        paths = [[alias]] if type(alias) is str else alias if type(alias[0]) is list else [alias]
        for path in (*paths, [name], [index]):
            yield path, field["schema"]
