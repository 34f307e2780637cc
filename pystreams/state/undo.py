"""How the effects of one record are taken back."""

from collections.abc import Callable
from typing import Any, Protocol


class Undoable(Protocol):
    def undo(self, first: Any, second: Any, /) -> None: ...


# Each change appends what reverses it. The task empties the log before each record.
UndoLog = list[tuple[Undoable, Any, Any]]


def roll_back(undo: UndoLog, length: int) -> None:
    while len(undo) > length:
        target, first, second = undo.pop()
        target.undo(first, second)


def call_atomically[*A, R](undo: UndoLog, function: Callable[[*A], R], *args: *A) -> R:
    """Roll back the changes of `function` if it raises, since a processor may catch the error."""
    length = len(undo)
    try:
        return function(*args)
    except Exception:
        roll_back(undo, length)
        raise


class UndoableValue[T]:
    """A variable that is rolled back with the record that set it."""

    __slots__ = ("_undo", "value")

    def __init__(self, undo: UndoLog, value: T) -> None:
        self._undo = undo
        self.value = value

    def set(self, value: T) -> None:
        self._undo.append((self, self.value, None))
        self.value = value

    def undo(self, value: T, _: None) -> None:
        self.value = value
