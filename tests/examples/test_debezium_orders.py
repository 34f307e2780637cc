import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "debezium_orders.py"
EXPECTED = [
    "10 | 2026-03-04 12:00:00.000000 | Ada Lovelace | "
    '[{"id":100,"product":"gears","price":"11.50"}] | 11.5',
    '11 | 2026-03-04 12:01:00.000000 | Ada Lovelace | [{"id":102,"product":"ink","price":"4.25"}]'
    " | 4.25",
]


@pytest.mark.parametrize("on_kafka", [False, True])
def test_the_documents_follow_all_three_tables(request, tmp_path, monkeypatch, on_kafka):
    for variable in ("DATABASE_URL", "SCHEMA_REGISTRY_URL"):
        monkeypatch.delenv(variable, raising=False)
    command = [sys.executable, EXAMPLE, "--state-dir", tmp_path]
    if on_kafka:
        command += ["--bootstrap-servers", request.getfixturevalue("kafka")]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert result.stdout.splitlines() == EXPECTED, result.stderr
