"""mypy --strict infers the types of streams, and rejects wrong programs."""

import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs.py")


def test_mypy_reports_exactly_the_marked_errors():
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", PROGRAMS],
        cwd=PROGRAMS.parents[2],
        capture_output=True,
        text=True,
        timeout=230,
    )
    assert result.returncode == 0, result.stdout + result.stderr
