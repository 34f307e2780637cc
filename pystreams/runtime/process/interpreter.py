"""Interpreter settings that apply while a worker runs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """Raise the garbage collector's threshold, since records create few reference cycles. Cached
    rows count towards it, so it exceeds what one eviction frees at the default cache size."""
    thresholds = gc.get_threshold()
    gc.set_threshold(250_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def limit_switch_interval(seconds: float) -> Iterator[None]:
    before = sys.getswitchinterval()
    sys.setswitchinterval(min(seconds, before))
    try:
        yield
    finally:
        sys.setswitchinterval(before)
