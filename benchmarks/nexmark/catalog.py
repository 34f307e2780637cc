"""What the harness knows of each query: its inputs, and how its results are compared."""

import re
from dataclasses import dataclass
from pathlib import Path

# Windows that begin this close to the end of the input may still be open.
OPEN_WINDOW_MS = 32_000


@dataclass(frozen=True)
class Query:
    name: str
    roles: tuple[str, ...] = ("bid",)
    # If there are any, the output is a changelog, whose last value for each key counts.
    key_columns: tuple[str, ...] = ()
    # Rows in which this column is within OPEN_WINDOW_MS of the end may be missing.
    window_column: str | None = None
    is_stateful: bool = True
    # Flink then writes fewer updates, so pystreams also runs with `suppress`.
    uses_mini_batches: bool = False
    event_multiplier: int = 1  # for queries that read few of the events

    @property
    def writes_files(self) -> bool:
        return self.name == "q10"

    @property
    def uses_processing_time(self) -> bool:
        return self.name == "q12"

    def find_sql(self, dialect: str) -> str | None:
        """Return the statement of `dialect`.sql that follows the line `-- NAME`."""
        text = Path(__file__).with_name(f"{dialect}.sql").read_text()
        match = re.search(rf"^-- {self.name}\n(.*?);$", text, re.DOTALL | re.MULTILINE)
        return match and match[1]


def _create_updating_query(name: str, *key_columns: str, roles=("bid",)) -> Query:
    return Query(name, roles, key_columns, uses_mini_batches=True)


_SALES, _SELLERS = ("auction", "bid"), ("person", "auction")
QUERIES = {
    query.name: query
    for query in [
        Query("q0", is_stateful=False),
        Query("q1", is_stateful=False),
        Query("q2", is_stateful=False),
        Query("q3", _SELLERS, ("id",), event_multiplier=8),
        _create_updating_query("q4", "category", roles=_SALES),
        Query("q5", window_column="window_ms"),
        _create_updating_query("q6", "seller", roles=_SALES),
        Query("q7", window_column="window_ms"),
        Query("q8", _SELLERS, window_column="window_ms", event_multiplier=8),
        _create_updating_query("q9", "id", roles=_SALES),
        Query("q10", is_stateful=False),
        Query("q11", window_column="last_ms"),
        Query("q12"),
        Query("q13", ("bid", "side_input"), is_stateful=False),
        Query("q14", is_stateful=False),
        _create_updating_query("q15", "day_ms"),
        _create_updating_query("q16", "channel", "day_ms"),
        _create_updating_query("q17", "auction", "day_ms"),
        _create_updating_query("q18", "bidder", "auction"),
        _create_updating_query("q19", "auction", "bid_rank"),
        Query("q20", _SALES),
        Query("q21", is_stateful=False),
        Query("q22", is_stateful=False),
    ]
}
