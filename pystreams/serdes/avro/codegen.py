"""Builds Python functions from source templates.

No text from a schema becomes code. Source consists of the generators' own templates, generated
names and indexes; every other object, field names included, is passed in through `bind`.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from pystreams.serdes.avro.errors import CONVERSION_ERRORS, prepend_path

_MAX_INLINE_LINES = 5000
_INDENT = "    "
# Python compiles about 20 nested blocks, and one more inlined type may open seven.
_MAX_INLINE_DEPTH = 12


class SourceBuilder:
    def __init__(self, **helpers: object) -> None:
        self._namespace: dict[str, Any] = helpers | {
            "CONVERSION_ERRORS": CONVERSION_ERRORS,
            "prepend_path": prepend_path,
        }
        self._lines: list[str] = []
        self._indentation = ""
        self._enclosing_keys: set[Hashable] = set()
        self._function_names: dict[Hashable, str] = {}
        self._pending_functions: deque[tuple[Hashable, str, Callable[[], None]]] = deque()

    @property
    def should_inline(self) -> bool:
        """False once the source is so long that compiling it would take noticeable time."""
        return len(self._lines) < _MAX_INLINE_LINES

    def bind(self, constant: object) -> str:
        """Return a global name that refers to `constant`."""
        name = f"constant_{len(self._namespace)}"
        self._namespace[name] = constant
        return name

    def emit(self, *lines: str) -> None:
        self._lines += [self._indentation + line for line in lines]

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        self.emit(header)
        outer_indentation = self._indentation
        self._indentation += _INDENT
        yield
        self._indentation = outer_indentation

    @contextmanager
    def annotate_errors(self, segment_expression: str) -> Iterator[None]:
        """Errors in the block get a path segment. A `try` costs nothing until it catches."""
        with self.open_block("try:"):
            yield
        self.emit_error_handler(segment_expression)

    def emit_error_handler(self, segment_expression: str) -> None:
        self.emit(
            "except CONVERSION_ERRORS as error:",
            f"    raise prepend_path({segment_expression}, error) from None",
        )

    def can_inline(self, key: Hashable) -> bool:
        """False if the code for `key` encloses this line, or the source is too deep or too long."""
        is_shallow = len(self._indentation) < _MAX_INLINE_DEPTH * len(_INDENT)
        return is_shallow and self.should_inline and key not in self._enclosing_keys

    @contextmanager
    def inline(self, key: Hashable) -> Iterator[None]:
        """Mark the block as the code for `key`, so that a recursive use of it becomes a call."""
        self._enclosing_keys.add(key)
        yield
        self._enclosing_keys.remove(key)

    def declare_function(self, key: Hashable, parameters: str, emit: Callable[[], None]) -> str:
        """Return the name of the function for `key`. Its body is emitted later, and only once,
        so types may be recursive, and nested to any depth."""
        if key not in self._function_names:
            name = self._function_names[key] = f"function_{len(self._function_names)}"
            self._pending_functions.append((key, f"def {name}({parameters}):", emit))
        return self._function_names[key]

    def compile_body(self, parameters: str, emit: Callable[[], None]) -> Callable[..., Any]:
        """Return the function whose body `emit` writes."""
        return self.compile_function(self.declare_function(None, parameters, emit))

    def compile_function(self, name: str) -> Callable[..., Any]:
        while self._pending_functions:
            key, header, emit_body = self._pending_functions.popleft()
            with self.open_block(header), self.inline(key):
                emit_body()
        exec(compile("\n".join(self._lines), "<generated Avro codec>", "exec"), self._namespace)
        function: Callable[..., Any] = self._namespace[name]
        return function
