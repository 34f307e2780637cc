"""`Aggregation`. The DSL's signatures import it, so it must not import the accumulators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pystreams.errors import TopologyError
from pystreams.functions import validate_callable

type Field = str | Callable[[Any], Any]
type Where = Callable[[Any], object] | None


@dataclass(frozen=True)
class Aggregation:
    """One result of `agg(...)`. Create it with a function of `pystreams.aggregations`.

    Attributes:
        function: The name of that function.
        field: The field's name, or a function of the value.
        where: The predicate, if any.
        parameter: The function's `n`, `limit` or `q`.
    """

    function: str
    field: Field | None
    where: Where
    parameter: Any = None  # n, limit or q

    def __post_init__(self) -> None:
        if self.where is not None:
            validate_callable(self.where, f"{self.function}'s where", "value")
        if callable(self.field):
            validate_callable(self.field, f"{self.function}'s field", "value")
        elif not isinstance(self.field, str) and not (
            self.field is None and self.function in ("count", "collect")
        ):
            raise TopologyError(
                f"{self.function} takes a field name or a function of the value, not {self.field!r}"
            )

    def __str__(self) -> str:
        """It is part of the store's signature, so rewording it refuses every upgrade."""
        field = "a function" if callable(self.field) else self.field and repr(self.field)
        arguments = (field, self.parameter, self.where and "filtered")
        return f"{self.function}({', '.join(str(a) for a in arguments if a is not None)})"

    @property
    def keeps_values(self) -> bool:
        """Whether its result is made of whole values."""
        return self.function in ("min_by", "max_by", "top_n") or (
            self.function == "collect" and self.field is None
        )
