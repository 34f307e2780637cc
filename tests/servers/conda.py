"""Finds a server's program, or installs it from conda-forge into the checkout's cache."""

import os
import shutil
import subprocess
from typing import NamedTuple

from filelock import FileLock

from tests.servers import maven


class CondaProgram(NamedTuple):
    """The program that `variable` names, or `name` on the PATH, or else that of `package`."""

    name: str
    package: str
    variable: str

    def describe_missing(self):
        """Return why the program cannot run on this machine, or None if it can."""
        if self._find() is None and shutil.which("micromamba") is None:
            return f"These tests need {self.name} or micromamba on the PATH, or {self.variable}"
        return None

    def install(self):
        """Return the program's path."""
        maven.CACHE.mkdir(exist_ok=True)
        with FileLock(maven.CACHE / f"{self.name}.lock", timeout=maven.FETCH_TIMEOUT_SECONDS):
            if self._find() is None:
                prefix = maven.CACHE / self.name
                command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
                subprocess.run(
                    [*command, self.package], check=True, timeout=maven.FETCH_TIMEOUT_SECONDS
                )
            return self._find()

    def _find(self):
        cached = shutil.which(self.name, path=maven.CACHE / self.name / "bin")
        return os.environ.get(self.variable) or shutil.which(self.name) or cached
