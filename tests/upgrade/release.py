"""The source of the last release, which wrote format 1."""

import io
import subprocess
import tarfile

from tests.upgrade.cluster import PROJECT_ROOT

RELEASE_COMMIT = "487d1df"


def is_release_available():
    """Return False in a shallow clone or an unpacked archive."""
    command = ["git", "cat-file", "-e", f"{RELEASE_COMMIT}^{{commit}}"]
    return subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True).returncode == 0


def extract_release(directory):
    """Unpack the release's package, and return the directory to put on PYTHONPATH."""
    if not is_release_available():
        raise SystemExit(f"commit {RELEASE_COMMIT} is not in this clone: run git fetch --unshallow")
    command = ["git", "archive", RELEASE_COMMIT, "src"]
    archive = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(directory)
    return directory / "src"
