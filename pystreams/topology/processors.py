"""Makes a processor's operator, with a store for timers only if the processor can take them."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import partial

from pystreams.functions import validate_callable
from pystreams.operators.processor import Processor, RunProcessor
from pystreams.serdes import Bytes, Json, Serde
from pystreams.state.spec import StoreSpec
from pystreams.topology.graph import Graph

TIMER_STORE_PURPOSE = "a processor's timers"


def create_processor_operator(
    graph: Graph,
    factory: Callable[[], Processor],
    base_name: str,
    key_serde: Serde | None,
    *,
    keeps_key: bool = False,
) -> RunProcessor:
    """A timer store is named after `base_name`. Without `key_serde`, its keys are JSON."""
    validate_callable(factory, "a processor's factory")
    if not _has_timer_callback(_find_processor_class(factory)):
        return RunProcessor(factory, keeps_key)
    keys = key_serde or Json()
    spec = StoreSpec(f"{base_name}-timers", "buffer", keys, Bytes(), purpose=TIMER_STORE_PURPOSE)
    return RunProcessor(factory, keeps_key, graph.add_store(spec))


def _find_processor_class(factory: Callable[[], Processor]) -> type:
    """A function must be called to find out, which is avoided if no class has timers."""
    target = factory.func if isinstance(factory, partial) else factory
    if isinstance(target, type):
        return target
    classes: list[type] = [Processor]
    for each in classes:
        classes += each.__subclasses__()
    if not any(map(_has_timer_callback, classes)):
        return Processor
    try:
        return type(factory())
    except Exception:  # it may need what `lifespan` opens; each task calls it again
        return Processor


def _has_timer_callback(processor_class: type) -> bool:
    """A scheduled callback that happens to be named `on_timer` takes fewer arguments."""
    method = getattr(processor_class, "on_timer", Processor.on_timer)
    if method is Processor.on_timer:
        return False
    try:
        signature = inspect.signature(method, annotation_format=Format.STRING)
        signature.bind("self", "key", "timestamp", "name")
    except TypeError, ValueError:
        return False
    return True
