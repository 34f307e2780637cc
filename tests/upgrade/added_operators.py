"""An app that the upgrade changes: the planner removes its cycle, and it gains a table."""

import logging
import sys
from datetime import timedelta
from pathlib import Path

from pystreams import JoinWindows, KafkaStreams, StreamsBuilder, serdes


def build_topology(name, *, has_table):
    builder, output = StreamsBuilder(), f"{name}.out"
    source = builder.stream(f"{name}.in")
    by_object = source.select_key(lambda key, _: {"z": key, "a": 0}, key_serde=serdes.Json())
    for label, clicks in (("text", source), ("object", by_object.repartition(name="objects"))):
        key_serde = serdes.Json() if label == "object" else None
        counts = clicks.group_by(lambda key, _: key, key_serde=key_serde).count(store=label)
        joined = clicks.left_join(counts, lambda value, count: [value, count])
        totals = joined.group_by_key().count(store=f"{label}-joined")
        windows = JoinWindows(timedelta(hours=1), timedelta(0), grace=timedelta(0))
        pairs = joined.join(totals.to_stream(), lambda *pair: [*pair], windows=windows, name=label)
        pairs.select_key(lambda *_, label=label: label).to(output, key_serde=serdes.String())
    if has_table:
        table = source.to_table(store="latest")
        builder.stream(f"{name}.probes").left_join(table, lambda _, row: [row]).to(f"{name}.rows")
    return builder.build()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    servers, name, directory, instance = sys.argv[1:]
    KafkaStreams(
        build_topology(name, has_table=Path(directory, "add-table").exists()),
        application_id=name,
        bootstrap_servers=servers,
        state_dir=Path(directory, instance),
    ).run()
