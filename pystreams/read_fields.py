"""Finds the fields of an argument that a user's function reads, from its bytecode."""

import dis
import re
from collections.abc import Sequence
from types import CodeType, FunctionType

# Names of fields. None means that any part of the value may be used.
type Fields = frozenset[str] | None

_VARIABLE_OPCODES = frozenset(dis.haslocal + dis.hasfree)
_FRAME_ACCESSORS = frozenset(
    {"breakpoint", "currentframe", "eval", "exec", "f_locals", "locals", "set_trace", "vars"}
    | {"query"}  # pandas resolves `@name` in the caller's frame
)
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_MAX_PATTERN_LENGTH = 5


def merge_fields(*parts: Fields) -> Fields:
    known = [part for part in parts if part is not None]
    return frozenset[str]().union(*known) if len(known) == len(parts) else None


def find_read_fields(function: object, index: int, *, is_record: bool = False) -> Fields:
    """Return the fields that `function` reads of its argument at `index`, if its only uses of it
    are `value["field"]`, `value.get("field")` with a constant default or none, and `value is None`.
    With `is_record`, the argument is a `Record`, and the fields are those of its `value`."""
    if not isinstance(function, FunctionType):
        return None
    code = function.__code__
    if index >= code.co_argcount or _may_read_from_frame(code, name := code.co_varnames[index]):
        return None
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    uses: list[Fields] = []
    for position, instruction in enumerate(instructions, 1):
        # Some instructions have two variables. The last is left on top of the stack.
        names = instruction.argval if instruction.opcode in _VARIABLE_OPCODES else ()
        names = names if isinstance(names, tuple) else (names,)
        if name not in names:
            continue
        is_load = instruction.opname.endswith(("LOAD_FAST", "LOAD_FAST_BORROW"))
        if not is_load or name in names[:-1]:
            return None
        following = instructions[position : position + _MAX_PATTERN_LENGTH]
        uses.append(_match_record_use(following) if is_record else _match_value_use(following))
    return merge_fields(*uses)


def _may_read_from_frame(code: CodeType, name: str) -> bool:
    """A callee can evaluate a template or an expression that names its caller's variables."""
    reference = re.compile(rf"[@{{]{re.escape(name)}\b|\b{re.escape(name)}(\[|\.get\()")
    texts = (constant for constant in code.co_consts if isinstance(constant, str))
    return not _FRAME_ACCESSORS.isdisjoint(code.co_names) or any(map(reference.search, texts))


def _match_record_use(following: Sequence[dis.Instruction]) -> Fields:
    if following[0].opname != "LOAD_ATTR" or following[0].argval.startswith("_"):
        return None
    return _match_value_use(following[1:]) if following[0].argval == "value" else frozenset()


def _match_value_use(following: Sequence[dis.Instruction]) -> Fields:
    """`following` are the instructions after the one that pushes the value."""
    opnames = (i.argrepr if i.opname == "BINARY_OP" else i.opname for i in following)
    match list(zip(opnames, (i.argval for i in following), strict=True)):
        case [("POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE", _), *_]:
            return frozenset()
        case [("LOAD_CONST", str(field)), ("[]", _), *_]:
            return frozenset({field})
        case [("LOAD_ATTR", "get"), ("LOAD_CONST", str(field)), ("CALL", 1), *_]:
            return frozenset({field})
        case [("LOAD_ATTR", "get"), ("LOAD_CONST", str(field)), (load, _), ("CALL", 2), *_]:
            return frozenset({field}) if load in _CONSTANT_LOADS else None
    return None
