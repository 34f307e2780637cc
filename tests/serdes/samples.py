"""Short ways to write schemas, and random ones with values that fit."""

import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

from pystreams import serdes
from pystreams.serdes.base import get_codec


def record(name="R", /, **fields):
    """A field is a type, or (type, default), or (type, default, other properties)."""
    listed = []
    for field, given in fields.items():
        kind, *rest = given if isinstance(given, tuple) else (given,)
        default = {"default": rest[0]} if rest and rest[0] is not ... else {}
        listed.append({"name": field, "type": kind, **default, **(rest[1] if rest[1:] else {})})
    return {"type": "record", "name": name, "fields": listed}


def enum(name, *symbols, **more):
    return {"type": "enum", "name": name, "symbols": list(symbols), **more}


def array(items):
    return {"type": "array", "items": items}


def mapping(values):
    return {"type": "map", "values": values}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


MILLIS = logical("long", "timestamp-millis")
MONEY = logical("bytes", "decimal", precision=6, scale=2)
NOON = datetime(2024, 2, 29, 12, tzinfo=UTC)


def codec(serde, target="topic", *, is_key=False, topic="t"):
    return get_codec(serde, topic, is_key=is_key, target=target)


def avro(schema=None, **options):
    return serdes.Avro(schema, **{"registry": serdes.InMemoryRegistry("NONE"), **options})


def read_with_schema(value, writer, reader):
    old = avro(writer)
    return avro(reader, registry=old.registry).deserialize(old.serialize(value, "t"), "t")


def _integer(bits):
    return lambda rng: rng.choice([-1, 1]) * rng.getrandbits(rng.randrange(bits)) - rng.randrange(2)


def _text(rng):
    return "".join(rng.choices("aZ é\0漢😀", k=rng.choice([0, 1, 5, 31, 32, 70])))


def _money(rng):
    return Decimal(rng.choice([0, 127, 128, -129, 999_999, rng.randrange(-999_999, 999_999)])) / 100


SCALARS = [
    ("boolean", lambda rng: rng.random() < 0.5),
    ("int", _integer(32)),
    ("long", _integer(64)),
    ("float", lambda rng: struct.unpack("f", struct.pack("f", rng.gauss(0, 1e6)))[0]),
    ("double", lambda rng: rng.gauss(0, 1e100)),
    ("string", _text),
    ("bytes", lambda rng: rng.randbytes(rng.choice([0, 3, 63, 64, 200]))),
    (logical("int", "date"), lambda rng: date.fromordinal(rng.randrange(1, 3_000_000))),
    (logical("int", "time-millis"), lambda rng: time(rng.randrange(24), 5, 6, 7000)),
    (logical("long", "time-micros"), lambda rng: time(23, 59, 59, rng.randrange(10**6))),
    (MILLIS, lambda rng: NOON + timedelta(milliseconds=rng.randrange(-(10**13), 10**13))),
    (
        logical("long", "timestamp-micros"),
        lambda rng: NOON.replace(microsecond=rng.randrange(10**6)),
    ),
    (
        logical("long", "local-timestamp-micros"),
        lambda rng: datetime(rng.randrange(1, 9999), 1, 2, 3),
    ),
    (logical("string", "uuid"), lambda rng: UUID(int=rng.getrandbits(128))),
    (MONEY, _money),
]


def random_type(
    rng, depth=3, *, kinds=("scalar", "enum", "fixed", "array", "map", "union", "record")
):
    """A schema, and a function that draws a value of it."""
    kind = rng.choice(kinds) if depth else "scalar"
    name = f"n{rng.randrange(3)}.T{rng.getrandbits(40)}"
    if kind == "scalar":
        return rng.choice(SCALARS)
    if kind == "enum":
        symbols = [f"S{n}" for n in range(rng.choice([1, 3, 80]))]
        return enum(name, *symbols), lambda rng: rng.choice(symbols)
    if kind == "fixed":
        size = rng.randrange(1, 9)
        return {"type": "fixed", "name": name, "size": size}, lambda rng: rng.randbytes(size)
    if kind == "record":
        fields = {f"f{n}": random_type(rng, depth - 1) for n in range(rng.randrange(1, 6))}
        schema = record(name, **{key: each[0] for key, each in fields.items()})
        return schema, lambda rng: {key: each[1](rng) for key, each in fields.items()}
    if kind == "union":
        chosen = rng.sample(["scalar", "array", "record"], rng.randrange(1, 4))
        branches = [
            ("null", lambda rng: None),
            *(random_type(rng, depth, kinds=[k]) for k in chosen),
        ]
        rng.shuffle(branches)
        return [each[0] for each in branches], lambda rng: rng.choice(branches)[1](rng)
    inner, make_value = random_type(rng, depth - 1)
    if kind == "array":
        return array(inner), lambda rng: [make_value(rng) for _ in range(rng.randrange(4))]
    return mapping(inner), lambda rng: {
        _text(rng): make_value(rng) for _ in range(rng.randrange(4))
    }
