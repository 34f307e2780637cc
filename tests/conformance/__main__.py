"""The long comparison: python -m tests.conformance --family tables --scenarios 2000"""

import argparse
import logging
import random
import sys
from collections import Counter
from contextlib import nullcontext

from pystreams.errors import StreamsError
from tests.conformance import pystreams_runner, recording
from tests.conformance.compare import Disagreement, compare
from tests.conformance.generator import FAMILIES, generate
from tests.conformance.reference import Java, JavaError
from tests.conformance.scenario import SOURCES, features
from tests.conformance.shrink import show, shrink
from tests.conformance.storage_stress import stress_storage
from tests.servers import maven


def disagreement(java, scenario):
    try:
        compare(scenario, java.run(scenario), pystreams_runner.run(scenario))
    except (Disagreement, StreamsError) as error:
        return error
    except JavaError:
        pass
    return None


def explain(java, scenario):
    small = shrink(scenario, lambda smaller: disagreement(java, smaller))
    error = disagreement(java, small)
    ours = {"pystreams": pystreams_runner.run(small)} if isinstance(error, Disagreement) else {}
    return f"{show(small, java=java.run(small), **ours)}\n{error}"


def run(java, family, seeds, is_stressed):
    verdicts, rules, covered, records = Counter(), Counter(), Counter(), 0
    for seed in seeds:
        scenario = generate(family, seed)
        expected, nodes = java.run(scenario), scenario["nodes"]
        try:
            with stress_storage(random.Random(seed)) if is_stressed else nullcontext({}) as storage:
                actual = pystreams_runner.run(scenario, **storage)
            needed = compare(scenario, expected, actual)
        except (Disagreement, StreamsError) as error:
            verdicts["disagree"] += 1
            first = verdicts["disagree"] == 1
            print(f"seed {seed}: {explain(java, scenario) if first else error}", flush=True)
            continue
        verdicts["equal under rules" if needed else "identical"] += 1
        rules.update(needed)
        covered.update({features(nodes[output.node]) for output in expected})
        records += sum(nodes[output.node]["op"] not in SOURCES for output in expected)
    for title, counts in (("output from", covered), ("rule", rules), (family, verdicts)):
        for name, count in counts.most_common():
            print(f"{count:6} {title}: {name}")
    print(f"{records:,} of Java's records compared, sources aside")
    return verdicts["disagree"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=FAMILIES, default="tables")
    parser.add_argument("--scenarios", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--stress", action="store_true", help="many records per commit, and a tiny cache"
    )
    parser.add_argument("--record", action="store_true", help="rewrite the recorded set instead")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # scenarios are full of late records
    if reason := maven.describe_missing():
        sys.exit(reason)
    with Java(maven.classpath()) as java:
        if options.record:
            recording.record(java)
            return
        seeds = range(options.first_seed, options.first_seed + options.scenarios)
        sys.exit(bool(run(java, options.family, seeds, options.stress)))


main()
