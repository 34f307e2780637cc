"""scripts/setup-venv selects the required Python, whatever is on the PATH."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def checkout(tmp_path):
    """A checkout whose PATH has no Python: only shell utilities, and the empty shims/."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / ".python-version", tmp_path)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for name in ("shims", "bin", "modules"):
        (tmp_path / name).mkdir()
    for utility in ("bash", "cksum", "dirname", "grep", "mkdir", "rm"):
        (tmp_path / "bin" / utility).symlink_to(shutil.which(utility))
    # Replaces pip, which test_install.py covers, and ensurepip, which is slow.
    (tmp_path / "modules" / "ensurepip.py").touch()
    (tmp_path / "modules" / "pip.py").write_text(
        "import sys\nif 'install' in sys.argv: print(sys.argv[-1], 'in', sys.prefix)"
    )
    return tmp_path


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_python(path):
    arguments = '[ "$2" = venv ] && set -- "$@" --without-pip'
    write_script(path, f'{arguments}\nexec "{sys.executable}" "$@"')


def run_setup(checkout, *arguments, **variables):
    environment = {
        "HOME": str(checkout),
        "PATH": f"{checkout}/shims:{checkout}/bin",
        "PYTHONPATH": str(checkout / "modules"),
        **variables,
    }
    command = [checkout / "scripts" / "setup-venv", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "location", ["bin/python3.14", "bin/python3", ".pyenv/versions/3.14.2/bin/python"]
)
def test_failing_shims_and_a_stale_venv_are_ignored(checkout, location):
    for path in ("shims/python3.14", "shims/python3", ".venv/bin/python"):
        write_script(checkout / path, "exit 127")
    write_python(checkout / location)
    assert run_setup(checkout).stdout == f". in {checkout}/.venv\n"


def test_uv_provides_a_missing_python(checkout):
    write_python(checkout / "downloaded")
    write_script(checkout / "bin" / "uv", f'shift 5; exec "{checkout}/downloaded" "$@"')
    assert run_setup(checkout).stdout == f". in {checkout}/.venv\n"


def test_the_project_is_installed_again_only_after_a_change(checkout):
    write_python(checkout / "bin" / "python3")
    assert run_setup(checkout, "dev").stdout.startswith(".[dev] in")
    assert run_setup(checkout, "dev").stdout == run_setup(checkout).stdout == ""
    (checkout / "pyproject.toml").write_text("# changed")
    assert run_setup(checkout).stdout.startswith(". in")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, "Python 3.14 is not installed"), ({"PYTHON": "python2"}, "PYTHON=python2 is not")],
)
def test_a_missing_python_is_reported_in_one_line(checkout, variables, expected):
    result = run_setup(checkout, **variables)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert expected in message
