"""Replay equals live: a backlog on several partitions against a live run on one.

Run many scenarios with `python -m tests.conformance.replay --scenarios 5000`.
"""

import argparse
import gc
import logging
import random
import sys
from collections import defaultdict
from contextlib import ExitStack
from datetime import timedelta
from enum import Enum
from typing import NamedTuple
from unittest.mock import patch

from pystreams.runtime.local_runtime import LocalRuntime
from pystreams.runtime.task import record_queue, spill_store
from pystreams.runtime.task.processor_context import InternalProcessorContext
from pystreams.runtime.task.time_slice import TimeSlice
from pystreams.runtime.worker import processing_loop
from pystreams.runtime.worker.committer import TaskCommitter
from pystreams.serdes import Json, String
from pystreams.topology.timing import Timing
from tests.conformance import pystreams_runner
from tests.conformance.functions import KEYS
from tests.conformance.generator import FAMILIES, generate
from tests.conformance.model.rules import Rule
from tests.conformance.model.runner import Model
from tests.conformance.scenario import SOURCES

PARTITION_COUNTS = (1, 3, 7)
WALL_CLOCK_START = 1_800_000_000_000
HOUR_MS = 3_600_000
# Outside the promise: what they emit depends on when the clock ticks, or on no event time at all.
UNCOVERED_OPERATORS = ("process", "global_join")
FAN_OUT_OPERATORS = ("flat_map", "flat_map_values", "table_fold", "stream_join", "foreign_key_join")


class Promise(Enum):
    SEQUENCE = "each key's results, in order"
    MULTISET = "each key's results, in any order"
    FINAL_ROW = "each key's last result"
    NONE = "nothing"


class NodeTraits(NamedTuple):
    promise: Promise
    sources: frozenset
    fans_out: bool  # one input record may cause several results
    is_scattered: bool  # and those may come from different tasks
    is_delayed: bool  # results may have timestamps older than their cause
    is_counted: bool  # it is at or below a count, whose timestamps may differ


def generate_scenario(seed):
    """Return a random topology, with in-order input whose timestamps are distinct."""
    rng = random.Random(f"replay {seed}")
    nodes = generate(rng.choice(list(FAMILIES)), seed, without=UNCOVERED_OPERATORS)["nodes"]
    for node in nodes:
        if "history" in node:
            node["history"] = HOUR_MS  # a lookup of an expired version is a late record
    sources = [index for index, node in enumerate(nodes) if node["op"] in SOURCES]
    inputs, timestamp = [], 0
    for _ in range(3):  # in each phase other keys are hot, and some partitions and topics rest
        keys = [*rng.sample(KEYS, rng.randint(1, 3)), *rng.sample("cdefghij", rng.randint(0, 4))]
        key_weights = [rng.choice((1, 1, 8)) for _ in keys]
        source_weights = [rng.choice((0.1, 1, 3)) for _ in sources]
        for _ in range(rng.randint(15, 35)):
            timestamp += 25 if rng.random() < 0.04 else rng.randint(1, 3)
            key = None if rng.random() < 0.03 else rng.choices(keys, key_weights)[0]
            value = None if rng.random() < 0.1 else rng.randrange(30)
            inputs.append([rng.choices(sources, source_weights)[0], key, value, timestamp, ""])
    return {"nodes": nodes, "inputs": inputs}


def classify_nodes(scenario):
    """Return what docs/concepts.md promises for each node, with the traits that decide it."""
    traits = []
    for operator in Model(scenario, [], {Rule.CYCLE_REMOVED}).operators:
        node, op = operator.node, operator.node["op"]
        parents = [traits[parent.index] for parent in operator.parents]
        crossing = [each for side, each in enumerate(parents) if operator.crosses_topic(side)]
        is_diamond = len(parents) == 2 and bool(parents[0].sources & parents[1].sources)
        emits_when_due = (
            op == "suppress"
            or "final" in node
            or (op == "stream_join" and node["how"] != "inner")
            or (op == "lookup_join" and "grace" in node)
        )
        has_clock = "window" in node or op in ("stream_join", "suppress") or "grace" in node
        is_stateless = type(operator).__name__ == "Stateless"
        has_ties = any(each.is_scattered for each in crossing)
        has_exact_input = all(each.promise is Promise.SEQUENCE for each in parents) and not has_ties
        has_exact_input &= not (has_clock and any(each.is_delayed for each in parents))
        if op == "foreign_key_join" and has_exact_input and operator.is_behind_cycle():
            promise = Promise.FINAL_ROW
        elif op == "foreign_key_join" and has_exact_input and is_diamond:
            promise = Promise.FINAL_ROW  # one record's requests and updates have equal times
        elif operator.is_behind_cycle() or "limit" in node:
            promise = Promise.NONE
        elif op == "process_values" and operator.parents[0].rekeyed:
            promise = Promise.NONE  # its input is not repartitioned
        elif has_exact_input:
            promise = Promise.MULTISET if emits_when_due else Promise.SEQUENCE
        elif is_stateless and all(
            p.promise in (Promise.SEQUENCE, Promise.MULTISET) for p in parents
        ):
            promise = Promise.MULTISET
        else:
            promise = Promise.NONE
        fans_out = is_diamond or op in FAN_OUT_OPERATORS or "window" in node
        fans_out |= any(each.fans_out for each in parents)
        traits.append(
            NodeTraits(
                promise,
                frozenset([operator.index] if op in SOURCES else []).union(
                    *(each.sources for each in parents)
                ),
                fans_out,
                op in ("table_fold", "foreign_key_join")
                or any(each.fans_out for each in crossing)
                or any(each.is_scattered for each in parents)
                or is_diamond,
                node.get("window") == "session" or any(each.is_delayed for each in parents),
                node.get("fold") == "count" or any(each.is_counted for each in parents),
            )
        )
    return traits


def summarize(scenario, outputs):
    """Reduce the outputs of each node and key to what is promised of them."""
    traits, operators = classify_nodes(scenario), Model(scenario, [], frozenset()).operators
    summary = {}
    for (index, key), records in outputs.items():
        promise = traits[index].promise
        results = [(r.value, None if traits[index].is_counted else r.timestamp) for r in records]
        # Without a repartition, equal keys are in different tasks. Null keys always are.
        if promise is Promise.SEQUENCE and (operators[index].rekeyed or not key):
            promise = Promise.MULTISET
        if promise is Promise.SEQUENCE:
            summary[index, key] = results
        elif promise is Promise.MULTISET:
            summary[index, key] = sorted(results, key=repr)
        elif promise is Promise.FINAL_ROW and records[-1].value is not None:
            summary[index, key] = records[-1].value
    return summary


class Run:
    """One application on the memory transport."""

    def __init__(self, scenario, partition_count):
        self.now = WALL_CLOCK_START
        self.runtime = LocalRuntime(
            pystreams_runner.build(scenario["nodes"]),
            partition_count,
            lambda: self.now,
            idle_timeout=timedelta(minutes=1),
        )
        topics = (f"in-{i}" for i, node in enumerate(scenario["nodes"]) if node["op"] in SOURCES)
        self._writers = {topic: self.runtime.create_writer(topic, None, None) for topic in topics}
        self._node_count = len(scenario["nodes"])

    def write(self, record):
        source, key, value, timestamp, _ = record
        self._writers[f"in-{source}"](key, value, timestamp, [], None)

    def run_once(self):
        self.runtime._worker = self.runtime._worker or self.runtime._start()
        self.runtime._worker.run_once()

    def finish(self):
        """Let idle_timeout close every window, and return the outputs by node and key."""
        self.runtime.drain()
        for _ in range(self._node_count):
            self.now += HOUR_MS
            self.runtime.drain()
        self.runtime.stop()
        outputs = defaultdict(list)
        for record in self.runtime.read("out", {}, String(), Json()):
            index, _, key = record.key.partition(":")
            outputs[int(index), key].append(record)
        return outputs


def run_live(scenario):
    run = Run(scenario, 1)
    for record in scenario["inputs"]:
        run.write(record)
        run.runtime.drain()
    return run.finish()


def run_backlog(scenario, partition_count, rng):
    """Process the input in a few backlogs, with stalled tasks, random commits and crashes."""
    run = Run(scenario, partition_count)
    runtime, inputs = run.runtime, scenario["inputs"]
    runtime.cluster.chunk_records = rng.choice((1, 3, 20, 256))
    cuts = sorted(rng.sample(range(len(inputs)), rng.randint(0, 3)))
    with ExitStack() as stack:
        stack.enter_context(
            patch.object(spill_store, "MAX_MEMORY_BYTES", rng.choice((0, 3000, 1e9)))
        )
        stack.enter_context(
            patch.object(record_queue, "_MAX_BATCH_RECORDS", rng.choice((1, 4, 512)))
        )
        with inject_disorder(rng):
            for start, stop in zip([0, *cuts], [*cuts, len(inputs)], strict=True):
                for record in inputs[start:stop]:
                    run.write(record)
                for _ in range(rng.choice((0, 10, 60))):
                    run.run_once()
                    if rng.random() < 0.04:
                        runtime.crash()
        return run.finish()


def inject_disorder(rng):
    """Return a context in which tasks stall, time slices end and commits are put off at random."""
    schedule, end_run = processing_loop.schedule_round, TimeSlice.end_run
    get_seconds_until_due = TaskCommitter.get_seconds_until_due
    speeds = defaultdict(lambda: rng.choice((0.05, 0.5, 1, 1)))
    commit_probability = rng.choice((0.2, 1))

    def schedule_randomly(tasks, aligned):
        scheduled = [each for each in schedule(tasks, ()) if rng.random() < speeds[each.task.id]]
        return rng.sample(scheduled, len(scheduled))

    def end_run_randomly(time_slice, record_count):
        end_run(time_slice, record_count)
        time_slice.run_length = rng.choice((1, 2, 5, 256))
        time_slice.is_expired |= rng.random() < 0.3

    def put_off_randomly(committer, **arguments):
        is_due = rng.random() < commit_probability
        return get_seconds_until_due(committer, **arguments) if is_due else None

    stack = ExitStack()
    stack.enter_context(patch.object(processing_loop, "schedule_round", schedule_randomly))
    stack.enter_context(patch.object(TimeSlice, "end_run", end_run_randomly))
    stack.enter_context(patch.object(TaskCommitter, "get_seconds_until_due", put_off_randomly))
    return stack


def disable_reordering():
    return patch.object(Timing, "_needs_order", lambda *_: False)


def find_difference(seed):
    """Return a description of the first broken promise, or None."""
    scenario = generate_scenario(seed)
    with patch.object(InternalProcessorContext, "count_late") as live_late:
        expected = summarize(scenario, run_live(scenario))
    for partition_count in PARTITION_COUNTS:
        rng = random.Random(f"{seed} {partition_count}")
        with patch.object(InternalProcessorContext, "count_late") as late:
            actual = summarize(scenario, run_backlog(scenario, partition_count, rng))
        if late.called and not live_late.called:
            return (
                f"seed {seed}, {partition_count} partitions, late: {late.call_args.args}\n"
                f"nodes: {scenario['nodes']}"
            )
        for index, key in sorted(expected.keys() | actual.keys()):
            if expected.get((index, key)) != actual.get((index, key)):
                return (
                    f"seed {seed}, {partition_count} partitions, node {index}, key {key!r}\n"
                    f"nodes: {scenario['nodes'][: index + 1]}\n"
                    f"live:    {expected.get((index, key))}\nbacklog: {actual.get((index, key))}"
                )
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-reordering", action="store_true", help="expect differences")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # late records are part of many scenarios
    gc.freeze()
    gc.set_threshold(50_000)
    difference_count = 0
    with disable_reordering() if options.no_reordering else ExitStack():
        for seed in range(options.first_seed, options.first_seed + options.scenarios):
            if difference := find_difference(seed):
                difference_count += 1
                print(difference, flush=True)
            if (count := seed + 1 - options.first_seed) % 100 == 0:
                print(f"{count} scenarios run, {difference_count} differ", flush=True)
    print(f"{options.scenarios - difference_count} of {options.scenarios} scenarios agree")
    return bool(difference_count)


if __name__ == "__main__":
    sys.exit(main())
