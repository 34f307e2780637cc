"""Validates the signatures of users' functions while the topology is built."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any

from pystreams.errors import TopologyError


class FunctionError(TopologyError, TypeError):
    """A function cannot be called as its operator will call it."""


def validate_callable[F: Callable[..., Any]](
    function: F, label: str, *parameters: str, awaited: bool = False
) -> F:
    call = f"{label} is called as f({', '.join(parameters)})"
    if not callable(function):
        raise FunctionError(f"{call}, but {function!r} is not callable")
    if inspect.iscoroutinefunction(function) and not awaited:
        raise FunctionError(f"{call} and is not awaited: give a coroutine to an *_async operator")
    try:
        # As strings, because annotations may use names that are imported under TYPE_CHECKING.
        signature = inspect.signature(
            function, follow_wrapped=False, annotation_format=Format.STRING
        )
    except TypeError, ValueError:  # many builtins have no signature
        return function
    try:
        signature.bind(*parameters)
    except TypeError:
        name = getattr(function, "__name__", type(function).__name__)
        declared = signature.format(quote_annotation_strings=False)
        raise FunctionError(f"{call}, which {name}{declared} cannot take") from None
    return function
