"""Users' annotations may use names that are imported only under TYPE_CHECKING."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pytest

from pystreams import Processor, StreamsBuilder
from pystreams.errors import TopologyError
from pystreams.testing import TopologyTestDriver

if TYPE_CHECKING:
    import decimal
    from numbers import Number


def multiply(factor: Number, value: decimal.Decimal | Number) -> list[Number]:
    return [factor * value]


@dataclass
class Multiplier:
    factor: Number

    def __call__(self, value: Number) -> list[Number]:
        return multiply(self.factor, value)


class Forwarder(Processor):
    def __init__(self, unused: Number | None = None) -> None:
        pass

    def process(self, record):
        self.context.forward(record.key, record.value)


@pytest.mark.parametrize("mapper", [partial(multiply, 2), Multiplier(2), Multiplier(2).__call__])
def test_annotations_are_not_evaluated(mapper):
    builder = StreamsBuilder()
    builder.stream("in").flat_map_values(mapper).process(Forwarder).to("out")
    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("key", 3)
        assert [record.value for record in driver.output("out").read()] == [6]


def test_the_signature_is_still_checked():
    with pytest.raises(TopologyError, match=r"multiply\(factor: Number, value: decimal\.Decimal"):
        StreamsBuilder().stream("in").map_values(multiply)
