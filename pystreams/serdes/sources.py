"""A schema as users give it: parsed JSON, its text, or a file."""

import json
import os
from copy import deepcopy
from pathlib import Path
from typing import Any

from pystreams.errors import ConfigError


def load_json(given: Any) -> Any:
    return read_json(Path(given)) if is_path(given) else parse_json(given)


def is_path(given: object) -> bool:
    return isinstance(given, os.PathLike) or (
        isinstance(given, str) and given.endswith((".avsc", ".avdl", ".json"))
    )


def parse_json(given: Any) -> Any:
    if not isinstance(given, str) or given.isalpha():  # such as Avro's bare `string`
        return deepcopy(given)
    try:
        return json.loads(given)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"the schema is not JSON ({error}), nor the path of an .avsc, .avdl or .json file"
        ) from error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot read the schema file {path}: {error}") from error


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON: {error}") from error
