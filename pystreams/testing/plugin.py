"""The pytest plugin, which installing pystreams turns on."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from pystreams.testing.driver import TopologyTestDriver
from pystreams.topology.topology import Topology


@pytest.fixture
def make_driver() -> Iterator[Callable[..., TopologyTestDriver]]:
    """Return a function with the parameters of `TopologyTestDriver`. Its drivers are closed after
    the test.
    """
    with ExitStack() as drivers:

        def make(topology: Topology, **options: Any) -> TopologyTestDriver:
            return drivers.enter_context(TopologyTestDriver(topology, **options))

        yield make


@pytest.fixture
def driver(
    make_driver: Callable[..., TopologyTestDriver], topology: Topology
) -> TopologyTestDriver:
    """Return a driver for your own `topology` fixture.

    Args:
        make_driver: The fixture that creates it.
        topology: Your fixture, which returns a `Topology`.
    """
    return make_driver(topology)
