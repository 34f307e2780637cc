"""The README's commands install a wheel or a git URL, and run its app outside the checkout."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
CODE_BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


def run_shell(script, directory):
    # Without PYTHONPATH, so that the installed package is imported and not the checkout.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    environment["PIP_NO_COMPILE"] = "0"  # pip inverts this variable: 0 skips byte-compilation
    result = subprocess.run(
        ["bash", "-ec", script],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=220,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(directory):
    """Return a directory that has dist/ as `make wheel` leaves it."""
    run_shell(f"python -m pip wheel --no-deps --wheel-dir dist '{ROOT}'", directory)
    (wheel,) = directory.glob("dist/*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"pystreams/py.typed", "pystreams/web/static/index.html"} <= set(names)
    return directory


def get_checkout(directory):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return ROOT


@pytest.mark.parametrize(
    ("prepare_source", "unused_command"), [(build_wheel, "git+"), (get_checkout, ".whl")]
)
def test_readme_commands_install_and_run(prepare_source, unused_command, tmp_path):
    (commands,) = [code for _, code in CODE_BLOCKS if "pip install" in code]
    script = "\n".join(line for line in commands.splitlines() if unused_command not in line)
    script = script.replace("/path/to/checkout", str(prepare_source(tmp_path)))
    (tmp_path / "app.py").write_text(dict(CODE_BLOCKS)["python"])
    (tmp_path / "book.txt").write_text("To be or not to be\nto")

    output = run_shell(script, tmp_path)

    records = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    counts = {record["key"]: record["value"] for record in records}
    assert counts == {"to": 3, "be": 2, "or": 1, "not": 1}
