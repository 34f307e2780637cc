"""Runs one workload on pystreams. The only argument is the job, as JSON."""

import json
import os
import sys
import threading
import time

from benchmarks.apps.pystreams_topologies import TOPOLOGIES
from pystreams import KafkaStreams, StreamsBuilder


def report_start(app):
    while app.state != "running":
        time.sleep(0.005)
    print(f"running {os.getpid()} {time.process_time()}", flush=True)


def report_restore(app, partition_count):
    is_done = False
    while not is_done:
        time.sleep(0.02)
        entries = app.restore_progress()
        is_done = sum(entry.done for entry in entries) == partition_count
        record_count = sum(entry.records for entry in entries)
        status = "done" if is_done else "restoring"
        print(f"restored {time.monotonic_ns() // 1000} {record_count} {status}", flush=True)


def main(job):
    builder = StreamsBuilder()
    TOPOLOGIES[job["topology"]](builder, job)
    app = KafkaStreams(
        builder.build(),
        application_id=job["application_id"],
        bootstrap_servers=job["bootstrap_servers"],
        state_dir=job["state_dir"],
        **({} if job["cache_bytes"] is None else {"cache_bytes": job["cache_bytes"]}),
    )
    threading.Thread(target=report_start, args=[app], daemon=True).start()
    if job["topology"] == "restore":
        arguments = [app, job["partition_count"]]
        threading.Thread(target=report_restore, args=arguments, daemon=True).start()
    app.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
