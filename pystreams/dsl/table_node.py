"""What the DSL knows of a table: its node, its value getter and its windows."""

from dataclasses import dataclass, replace

from pystreams.dsl.stream_node import (
    Store,
    StreamNode,
    apply_store_key_serde,
    resolve_store_spec,
)
from pystreams.errors import TopologyError
from pystreams.operators.tables import Materialized, MergeTables
from pystreams.operators.value_getters import StoreValueGetter, ValueGetter
from pystreams.serdes import Serde
from pystreams.state.spec import StoreSpec
from pystreams.topology.arguments import validate_serde
from pystreams.windows import Windows


@dataclass(frozen=True)
class Windowing:
    """The windows and the store of a windowed table."""

    windows: Windows
    store: StoreSpec
    idle_timeout: int | None
    is_final: bool  # each row comes once, when its window closes


@dataclass(frozen=True)
class TableNode:
    """What the DSL knows of a table."""

    stream_node: StreamNode
    view: ValueGetter
    history: int | None = None  # if it is versioned
    windowing: Windowing | None = None

    @staticmethod
    def from_store(
        stream_node: StreamNode, spec: StoreSpec, windowing: Windowing | None = None
    ) -> TableNode:
        history = spec.retention if spec.kind == "versioned" else None
        stream_node = replace(stream_node, value_serde=spec.value_serde, origin=spec.name)
        return TableNode(stream_node, StoreValueGetter(spec.name), history, windowing)

    @property
    def store_with_ttl(self) -> str | None:
        return next(
            (s for s in self.view.stores if self.stream_node.graph_builder.graph.stores[s].ttl),
            None,
        )

    def refuse_ttl(self, consequence: str) -> None:
        if store := self.store_with_ttl:
            raise TopologyError(
                f"store {store!r} has a ttl, and a row that expires {consequence}: "
                "delete rows with tombstones instead"
            )

    def materialize_final_results(self, store: str) -> TableNode:
        """For joins. An aggregate's own store has final rows only until they are emitted."""
        if not (self.windowing and self.windowing.is_final):
            return self
        template = self.windowing.store
        # All open windows can close at once, and their partners only after that.
        longer = StoreSpec(store, template.kind, retention=2 * (template.retention or 0) + 1)
        spec = self.add_result_store(
            longer, store, self.stream_node.value_serde, "final results to join"
        )
        stream_node = self.stream_node.add_child(
            "KTABLE-FINAL", None, Materialized(MergeTables(), store), [store]
        )
        return TableNode.from_store(stream_node, spec, self.windowing)

    def add_result_store(
        self, store: Store, fallback_name: str, value_serde: Serde | None, purpose: str
    ) -> StoreSpec:
        """Add a store for a table that has this one's keys. Windows expire there as here."""
        if self.windowing:
            template = self.windowing.store
            given = resolve_store_spec(store, fallback_name, template.kind)
            retention = max(given.retention or 0, template.retention or 0)
            spec = replace(
                template,
                name=given.name,
                in_memory=given.in_memory,
                retention=retention,
                renamed_from=given.renamed_from,
                changelog_config=given.changelog_config,
            )
        else:
            given = resolve_store_spec(store, fallback_name, "key_value", "versioned")
            spec = replace(
                given, key_serde=apply_store_key_serde(self.stream_node, given).key_serde
            )
        values = given.value_serde or validate_serde(value_serde)
        spec = replace(spec, value_serde=values, purpose=purpose)
        self.stream_node.graph_builder.graph.add_store(spec)
        return spec
