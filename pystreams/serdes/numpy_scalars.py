"""Converts numpy's scalars to Python's, without importing numpy."""

from typing import Any

_TYPES_BY_KIND = {"b": bool, "i": int, "u": int, "f": float, "U": str}


def convert_numpy_scalar(value: Any) -> Any:
    """Return a numpy number, boolean or string as Python's, and any other value unchanged."""
    value_type = type(value)
    if value_type.__module__ != "numpy" or value_type.__name__ == "ndarray":
        return value
    python_type = _TYPES_BY_KIND.get(getattr(getattr(value, "dtype", None), "kind", ""))
    return python_type(value) if python_type else value
