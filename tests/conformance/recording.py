"""Java's answers to some scenarios of each family, for machines without Java."""

import json
import lzma
from pathlib import Path

from tests.conformance.generator import FAMILIES, generate
from tests.conformance.scenario import by_node, features

FILE = Path(__file__).with_name("recorded.jsonl.xz")
PER_FAMILY = 80


def record(java):
    """The first scenarios of each family, and later ones that bring a new operator."""
    with lzma.open(FILE, "wt") as file:
        for family in FAMILIES:
            observed_features = {"global_table"}
            for seed in range(2000):
                scenario = generate(family, seed)
                nodes = scenario["nodes"]
                if seed < PER_FAMILY or not observed_features.issuperset(map(features, nodes)):
                    outputs = java.run(scenario)
                    observed_features.update(features(nodes[output.node]) for output in outputs)
                    line = [family, seed, scenario, outputs]
                    print(json.dumps(line, separators=(",", ":")), file=file)


def recorded(family):
    """(seed, scenario, Java's output). Scenarios are stored too, so the generator may change."""
    with lzma.open(FILE, "rt") as file:
        lines = [json.loads(line) for line in file]
    return [(seed, case, by_node(out)) for name, seed, case, out in lines if name == family]
