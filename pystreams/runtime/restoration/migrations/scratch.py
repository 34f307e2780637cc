"""Temporary local storage, so that a migration's memory does not grow with the state."""

import shutil
from pathlib import Path

from pystreams.state.backend import Backend, MemoryBackend
from pystreams.state.rocks import Database
from pystreams.state.spec import StoreSpec


class ScratchSpace:
    """Without a path, and for in-memory stores, it is in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._database: Database | None = None
        self._backends: dict[tuple[str, int], Backend] = {}

    def get_backend(self, role: str, spec: StoreSpec, partition: int) -> Backend:
        """Return the same backend for the same arguments. It starts empty."""
        name = f"{role}/{spec.name}"
        if (name, partition) not in self._backends:
            backend: Backend = MemoryBackend()
            if self._path and not spec.in_memory:
                if self._database is None:
                    shutil.rmtree(self._path, ignore_errors=True)  # left by a crash
                    # It is open beside the worker's own database, and mostly read in key order.
                    self._database = Database(self._path, block_cache_mib=8)
                backend = self._database.get_backend(name, partition)
            self._backends[name, partition] = backend
        return self._backends[name, partition]

    def close(self) -> None:
        if self._database:
            self._database.close()
        if self._path:
            shutil.rmtree(self._path, ignore_errors=True)
        self._database, self._backends = None, {}
