import subprocess
import sys

import pytest

from benchmarks.harness.process import REPOSITORY_ROOT


def test_the_profile_command_measures_and_validates_a_workload(kafka):
    options = f"sessions --records 3000 --validate --bootstrap-servers {kafka}"
    command = [sys.executable, "-m", "benchmarks.profile", *options.split()]
    result = subprocess.run(
        command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    assert "µs of CPU per record" in result.stdout
    assert "validated_count" in result.stdout


@pytest.mark.parametrize("module", ["benchmarks", "benchmarks.nexmark", "benchmarks.scale"])
def test_the_command_prints_its_usage(module):
    command = [sys.executable, "-m", module, "--help"]
    result = subprocess.run(
        command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=120
    )
    assert result.stdout.startswith("usage:"), result.stderr
