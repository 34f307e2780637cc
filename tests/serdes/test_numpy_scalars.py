"""numpy's scalars are written as the Python values that they equal."""

from dataclasses import dataclass

import numpy as np
import pydantic
import pytest

from pystreams import serdes
from pystreams.errors import SerializationError
from pystreams.serdes.base import get_codec


@dataclass
class Score:
    count: int
    mean: float
    is_valid: bool


class ScoreModel(pydantic.BaseModel):
    count: int
    mean: float
    is_valid: bool


def create_avro(schema):
    return serdes.Avro(schema, registry=serdes.InMemoryRegistry())


FIELDS = {"count": np.int64(3), "mean": np.float32(0.5), "is_valid": np.True_}
PLAIN_FIELDS = {"count": 3, "mean": 0.5, "is_valid": True}
SCORE, PLAIN_SCORE = Score(**FIELDS), Score(**PLAIN_FIELDS)


@pytest.mark.parametrize("target", ["topic", "store"])
@pytest.mark.parametrize("is_key", [False, True])
@pytest.mark.parametrize(
    ("serde", "value", "expected"),
    [
        (serdes.Json(), np.uint64(2**63), 2**63),
        (serdes.Json(), np.float64(0.1), 0.1),
        (serdes.Json(), {np.str_("rows"): [FIELDS]}, {"rows": [PLAIN_FIELDS]}),
        (serdes.Json(type=int), np.int8(-3), -3),
        (serdes.Json(type=float), np.float16(0.25), 0.25),
        (serdes.Json(type=dict[int, int]), {np.int64(1): np.int64(2)}, {1: 2}),
        (serdes.Json(type=Score), SCORE, PLAIN_SCORE),
        (serdes.Json(type=ScoreModel), ScoreModel(**FIELDS), ScoreModel(**PLAIN_FIELDS)),
        (serdes.JsonSchema(type=Score, registry=serdes.InMemoryRegistry()), SCORE, PLAIN_SCORE),
        (serdes.Long(), np.int32(7), 7),
        (serdes.Double(), np.float32(0.5), 0.5),
        (serdes.Float(), np.float32(0.1), float(np.float32(0.1))),
        (serdes.Boolean(), np.False_, False),
        (serdes.String(), np.str_("a"), "a"),
        (create_avro(Score), SCORE, PLAIN_SCORE),
        (create_avro("double"), np.float64(0.1), 0.1),
        (create_avro(["null", "boolean", "long", "double"]), np.int64(1), 1),
        (create_avro(["null", "long", "double", "boolean"]), np.True_, True),
    ],
)
def test_the_bytes_equal_those_of_the_python_value(serde, value, expected, target, is_key):
    encode = get_codec(serde, "topic", is_key=is_key, target=target).encode
    assert encode(value) == encode(expected)


@pytest.mark.parametrize("target", ["topic", "store"])
@pytest.mark.parametrize(
    "value", [np.float32("nan"), {"a": np.float64("inf")}, np.datetime64("2024-01-01"), np.ones(1)]
)
def test_what_json_cannot_hold_is_refused(value, target):
    with pytest.raises((SerializationError, TypeError)):
        get_codec(serdes.Json(), "topic", is_key=False, target=target).encode(value)
