"""Recognizes users' functions that cannot mutate their arguments, and so need no copies."""

import dis
from types import FunctionType

# Reads, operators that return a new object, and branches. Anything else, such as a call, a loop or
# an assignment to an item, counts as a mutation, as does any instruction of a later Python.
_READING_PREFIXES = ("LOAD_", "BUILD_", "POP_JUMP_", "UNARY_", "FORMAT_", "STORE_FAST")
_READING_INSTRUCTIONS = frozenset(
    {"RESUME", "RETURN_VALUE", "NOP", "NOT_TAKEN", "POP_TOP", "COPY", "SWAP", "COPY_FREE_VARS"}
    | {"EXTENDED_ARG", "JUMP_FORWARD", "TO_BOOL", "CONVERT_VALUE", "BINARY_SLICE"}
    | {"COMPARE_OP", "CONTAINS_OP", "IS_OP"}
)


def is_read_only(function: object) -> bool:
    """Return True for a function such as `lambda key, order: order["item"]`. Its result may still
    be a part of an argument."""
    return isinstance(function, FunctionType) and all(
        map(_is_reading, dis.get_instructions(function))
    )


def _is_reading(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    if name == "BINARY_OP":
        return not instruction.argrepr.endswith("=")  # `+=` changes a list in place
    return name in _READING_INSTRUCTIONS or name.startswith(_READING_PREFIXES)
