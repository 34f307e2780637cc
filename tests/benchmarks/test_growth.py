import pytest

from benchmarks.growth import measure_cpu_seconds
from benchmarks.growth_shapes import SHAPES


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_writes_output(name):
    assert measure_cpu_seconds(SHAPES[name], 600, {}) > 0  # it raises if there is no output
