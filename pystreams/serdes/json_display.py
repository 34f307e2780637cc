"""JSON for display and export: query responses and the command's output."""

import math
from collections.abc import Callable
from typing import Any

import msgspec

# JSON has no such numbers. These are the strings that Protobuf's JSON mapping and Java use.
NON_FINITE_NUMBERS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_NAMES = {repr(number): name for name, number in NON_FINITE_NUMBERS.items()}


def replace_non_finite(value: Any, enc_hook: Callable[[Any], Any]) -> Any:
    """Return `value` as builtins, with a string for each float that msgspec would write as null."""
    builtins = msgspec.to_builtins(
        value, builtin_types=(bytes, msgspec.Raw), str_keys=True, enc_hook=enc_hook
    )
    return _replace_floats(builtins)


def _replace_floats(node: Any) -> Any:
    if type(node) is dict:
        return {name: _replace_floats(child) for name, child in node.items()}
    if type(node) is list or type(node) is tuple:
        return [_replace_floats(child) for child in node]
    return _NAMES[repr(node)] if type(node) is float and not math.isfinite(node) else node
