"""Any cache size and commit placement gives the same output, with injected failures."""

import os
import random

import pytest

from tests.conformance import pystreams_runner
from tests.conformance.generator import FAMILIES, generate
from tests.conformance.recording import recorded
from tests.conformance.storage_stress import stress_storage

SCENARIO_COUNT = int(os.environ.get("PYSTREAMS_TEST_SCENARIOS", 20))


def lengthen(scenario, rng):
    """Repeat the input later in time, so that state expires and hot keys fill several nodes."""
    inputs, offset = [], 0
    for _ in range(4):
        inputs += [[*record[:3], record[3] + offset, record[4]] for record in scenario["inputs"]]
        offset += rng.choice([1, 7, 40, 90])
    return scenario | {"inputs": inputs}


def inject_failures(monkeypatch):
    """Raise at the end of some paths, once the operators on them have changed their state."""
    tag = pystreams_runner._tagged

    def tag_or_fail(index, key, value):
        if value is not None and (value + index) % 23 == 0:
            raise ValueError("injected")
        return tag(index, key, value)

    monkeypatch.setattr(pystreams_runner, "_tagged", tag_or_fail)
    return {"on_error": "skip", "max_rejected_share": 1}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(SCENARIO_COUNT))
def test_storage_settings_change_no_output(family, seed, monkeypatch):
    rng = random.Random(seed)
    scenario = lengthen(generate(family, 40_000 + seed, without=("repartition",)), rng)
    settings = inject_failures(monkeypatch) if seed % 2 else {}
    expected = pystreams_runner.run(scenario, **settings)
    with stress_storage(rng) as storage:
        assert pystreams_runner.run(scenario, **settings, **storage) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_scenarios_compared_with_java_give_the_same_output_under_stress(family):
    for seed, scenario, _ in recorded(family)[::4]:
        expected = pystreams_runner.run(scenario)
        with stress_storage(random.Random(seed)) as storage:
            assert pystreams_runner.run(scenario, **storage) == expected, seed
