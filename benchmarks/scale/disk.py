"""Measures disk usage."""

from contextlib import suppress
from pathlib import Path


def measure_disk_mib(directory: Path, pattern: str = "**/*") -> float:
    byte_count = 0
    for path in directory.glob(pattern):
        with suppress(FileNotFoundError):  # deleted by a compaction since it was listed
            byte_count += path.stat().st_size
    return byte_count / 2**20
