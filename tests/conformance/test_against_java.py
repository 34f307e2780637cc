import random

import pytest

from tests.conformance import pystreams_runner
from tests.conformance.compare import Disagreement, compare
from tests.conformance.generator import FAMILIES, generate
from tests.conformance.recording import PER_FAMILY, recorded
from tests.conformance.reference import Java
from tests.conformance.scenario import features
from tests.conformance.shrink import shrink

LIVE_SEEDS = range(PER_FAMILY, PER_FAMILY + 25)


def agree(family, seed, scenario, expected):
    try:
        return compare(scenario, expected, pystreams_runner.run(scenario))
    except Disagreement as error:
        command = f"python -m tests.conformance --family {family} --first-seed {seed} --scenarios 1"
        pytest.fail(f"{error}\nfor a small case, run: {command}")


@pytest.mark.parametrize("family", FAMILIES)
def test_recorded_scenarios_agree(family):
    verdicts = [agree(family, *case) for case in recorded(family)]
    assert len(verdicts) >= PER_FAMILY
    assert verdicts.count([]) > PER_FAMILY / 3


def test_live_scenarios_agree(java):
    with Java(java) as reference:
        for family in FAMILIES:
            for seed in LIVE_SEEDS:
                scenario = generate(family, seed)
                agree(family, seed, scenario, reference.run(scenario))
            _, scenario, expected = recorded(family)[0]
            assert reference.run(scenario) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_recorded_scenarios_get_output_from_everything_the_generator_makes(family):
    made = {features(node) for seed in range(2000) for node in generate(family, seed)["nodes"]}
    observed_features = {
        features(scenario["nodes"][output.node])
        for _, scenario, expected in recorded(family)
        for output in expected
    }
    assert made - observed_features <= {"global_table"}


DAMAGE = {
    "lost": lambda record: [],
    "repeated": lambda record: [record, record],
    "key": lambda record: [record._replace(key="other")],
    "value": lambda record: [record._replace(value=record.value + 1)],
    "timestamp": lambda record: [record._replace(timestamp=record.timestamp + 1)],
    "header": lambda record: [record._replace(header="other")],
    "delayed": lambda record: [record._replace(step=record.step + 1)],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_no_rule_excuses_a_damaged_record(damage):
    rng = random.Random(damage)
    for family in FAMILIES:
        for _, scenario, expected in recorded(family)[:10]:
            ours = pystreams_runner.run(scenario)
            at = rng.choice([i for i, record in enumerate(ours) if record.value is not None])
            damaged = ours[:at] + DAMAGE[damage](ours[at]) + ours[at + 1 :]
            with pytest.raises(Disagreement):
                compare(scenario, expected, damaged)


@pytest.mark.parametrize("family", FAMILIES)
def test_shrinking_keeps_only_what_the_failure_needs(family):
    def fails(scenario):
        return any(value is None for _, _, value, _, _ in scenario["inputs"])

    small = shrink(generate(family, 1), fails)
    assert (len(small["nodes"]), len(small["inputs"])) == (1, 1)
