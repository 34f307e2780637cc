"""A range of keys whose stored entries are deleted, so that scans need not pass them again."""

from pystreams.state.layout import get_successor


class EmptyRange:
    """A store that serves as a queue deletes its first entries, and scans from its start again.

    The range is [low, high), for scans in one direction. A `high` of None is above all keys.
    """

    def __init__(self, low: bytes, high: bytes | None, reverse: bool) -> None:
        self._low, self._high, self._reverse = low, high, reverse
        self.was_scanned = True  # since the last commit

    def trim(self, low: bytes, high: bytes | None) -> tuple[bytes, bytes | None]:
        """Return the bounds of a scan of [low, high) that skips this range if it starts there."""
        if self._reverse and _is_at_most(high, self._high):
            return low, high if _is_at_most(high, self._low) else self._low
        if not self._reverse and self._contains(low):
            return (low, low) if self._high is None else (self._high, high)
        return low, high

    def extend(self, low: bytes, high: bytes | None) -> None:
        """Add [low, high), which is empty too. Of two separate ranges, the one that a full scan
        reaches first is kept."""
        if _is_at_most(low, self._high) and _is_at_most(self._low, high):
            self._low = min(low, self._low)
            self._high = self._high if _is_at_most(high, self._high) else high
        elif (low > self._low) == self._reverse:
            self._low, self._high = low, high
        else:
            return
        self.was_scanned = True

    def exclude(self, key: bytes) -> None:
        """Keep only the part that a scan passes before `key`."""
        if not self._contains(key):
            return
        if self._reverse:
            self._low = get_successor(key)
        else:
            self._high = key

    def _contains(self, key: bytes) -> bool:
        return self._low <= key and (self._high is None or key < self._high)


def _is_at_most(bound: bytes | None, other: bytes | None) -> bool:
    return other is None or (bound is not None and bound <= other)
