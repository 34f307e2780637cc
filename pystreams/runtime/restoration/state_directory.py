"""A worker's state directory: `<state_dir>/<application_id>/worker-<n>`."""

import hashlib
import os
import socket
import uuid
from pathlib import Path

import filelock

from pystreams.config import Config
from pystreams.errors import StateError

_MAX_WORKERS = 1024


def get_application_directory(config: Config, cluster_id: str) -> Path:
    if config.state_dir is not None:
        return Path(config.state_dir).expanduser() / config.application_id
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    cluster = hashlib.blake2b(cluster_id.encode(), digest_size=6).hexdigest()
    return home / "pystreams" / cluster / config.application_id


WORKER_ID_PATTERN = "[0-9a-f]{24}"  # matches every `StateDirectory.worker_id`


class StateDirectory:
    """Holds the directory lock until it is closed, or the process ends."""

    def __init__(self, config: Config, cluster_id: str, worker_index: int) -> None:
        """Without a `state_dir`, instances on one machine each take the next free directory."""
        directory = get_application_directory(config, cluster_id)
        indexes = range(
            worker_index, worker_index + (_MAX_WORKERS if config.state_dir is None else 1)
        )
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(self._try_lock(directory / f"worker-{n}") for n in indexes):
                raise StateError(
                    f"the state directory {self.path} is locked by another running instance: "
                    "stop that one, or give each instance its own state_dir"
                )
            self.worker_id = self._compute_worker_id()
        except OSError as error:
            raise StateError(
                f"cannot use the state directory {directory} ({error}): choose another state_dir"
            ) from error

    @property
    def last_member_id(self) -> str:
        """The group member that locked this directory before, and is therefore dead."""
        worker_id, _, member_id = self._read_file("member").partition(" ")
        return member_id if worker_id == self.worker_id else ""

    def save_member_id(self, member_id: str) -> None:
        self._write_file("member", f"{self.worker_id} {member_id}")

    def close(self) -> None:
        self._file_lock.release()

    def _try_lock(self, path: Path) -> bool:
        self.path = path
        path.mkdir(exist_ok=True)
        self._file_lock = filelock.FileLock(path / "lock", thread_local=False)
        try:
            self._file_lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True

    def _compute_worker_id(self) -> str:
        """Stable across restarts, so that a new process aborts its predecessor's transaction at
        once; different for a copy of the directory, which would fence the original."""
        if not self._read_file("id"):
            self._write_file("id", uuid.uuid4().hex)
        location = f"{self._read_file('id')} {socket.gethostname()} {self.path.resolve()}"
        return hashlib.blake2b(os.fsencode(location), digest_size=12).hexdigest()

    def _read_file(self, name: str) -> str:
        file = self.path / name
        return file.read_text(errors="replace") if file.exists() else ""

    def _write_file(self, name: str, text: str) -> None:
        try:
            (self.path / name).write_text(text)
        except OSError as error:
            raise StateError(f"cannot write to the state directory {self.path}: {error}") from error
