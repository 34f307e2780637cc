"""Runs one query on pystreams. The only argument is the job, as JSON."""

import json
import sys
import time
from datetime import timedelta

from benchmarks.nexmark import queries
from pystreams import KafkaStreams, KTable, StreamsBuilder, Topology

SUPPRESS_INTERVAL = timedelta(seconds=1)


def build_topology(job: dict) -> Topology:
    builder = StreamsBuilder()
    source = queries.Source(builder, job["topics"], job["archive_directory"])
    results = getattr(queries, job["query"])(source)
    if job["settings"] == "suppress":
        results = results.suppress(SUPPRESS_INTERVAL)
    if isinstance(results, KTable):
        results = results.to_stream()
    if results is not None:
        results.to(job["output_topic"])
    return builder.build()


def report_state(_: str, state: str) -> None:
    print(f"{state} {time.monotonic()} {time.process_time()}", flush=True)


def main(job: dict) -> None:
    app = KafkaStreams(
        build_topology(job),
        application_id=job["application_id"],
        bootstrap_servers=job["bootstrap_servers"],
        state_dir=job["state_dir"],
        # This releases the suppressed updates of the input's last second.
        idle_timeout=SUPPRESS_INTERVAL if job["settings"] == "suppress" else None,
    )
    app.add_state_listener(report_state)
    app.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
