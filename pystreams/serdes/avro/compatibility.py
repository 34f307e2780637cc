"""Whether one schema can read everything that another may write."""

import warnings
from typing import Any

from pystreams.errors import ConfigError
from pystreams.serdes.avro.schema import (
    NAMED,
    AvroSchema,
    get_namespace,
    parse_schema,
    qualify_name,
)


def find_incompatibility(writer: AvroSchema, reader: AvroSchema) -> str | None:
    """Avro's rules, as a registry applies them: logical types are not looked at."""
    from avro.compatibility import ReaderWriterCompatibilityChecker

    checker = ReaderWriterCompatibilityChecker()  # type: ignore[no-untyped-call]
    result = checker.get_compatibility(_convert_to_apache(reader), _convert_to_apache(writer))
    if not result.incompatibilities:
        return None
    kinds = sorted({each.value.replace("_", " ") for each in result.incompatibilities})
    return f"{', '.join(kinds)}: {', '.join(sorted(result.messages))}"


def _convert_to_apache(schema: AvroSchema) -> Any:
    from avro.errors import AvroException
    from avro.schema import make_avsc_object

    qualified = parse_schema(schema.json)
    for each in qualified.walk():
        # The checker finds an alias only by its full name.
        if each.type in NAMED and "aliases" in each.source:
            aliases = [
                qualify_name(name, get_namespace(each.name)) for name in each.source["aliases"]
            ]
            each.source = {**each.source, "aliases": aliases}
    try:
        # Its name validation accepts only ASCII, unlike Java's.
        with warnings.catch_warnings(action="ignore"):  # of logical types that it does not know
            return make_avsc_object(
                qualified.json, validate_enum_symbols=False, validate_names=False
            )
    except AvroException as error:
        raise ConfigError(f"invalid Avro schema: {error}") from error
