"""The user functions of a scenario's node. Scenarios.java holds the same arithmetic."""

from pystreams.record import Windowed

KEYS = ("a", "ab", "b")


def number(value):
    return 5 if value is None else value


class Functions:
    """Results depend on every argument and on their order, so a wrong call shows in the output."""

    def __init__(self, node):
        self.salt = node.get("salt", 0)
        self.nulls = "nulls" in node
        self.weight = 1 if "commutative" in node else 31

    def _mix(self, key, value):
        inner = key.key if isinstance(key, Windowed) else key
        return sum(map(ord, inner or "")) + number(value) + self.salt

    def _result(self, raw):
        return None if self.nulls and raw % 5 == 0 else raw % 997

    def test(self, key, value):
        return self._mix(key, value) % 3 != 0

    def even(self, key, value):
        return self._mix(key, value) % 2 == 0

    def value(self, value):
        return self._result(3 * number(value) + self.salt)

    def value_with_key(self, key, value):
        return self._result(self._mix(key, value))

    def key(self, key, value):
        mixed = self._mix(key, value)
        return None if self.nulls and mixed % 7 < 2 else KEYS[mixed % 3]

    def foreign_key(self, value):
        return self.key(None, value)

    def pair(self, key, value):
        return self.key(key, value), self.value(value)

    def values(self, value):
        return [self.value(number(value) + i) for i in range((number(value) + self.salt) % 3)]

    def pairs(self, key, value):
        return [(self.key(key, each), each) for each in self.values(value)]

    def join(self, left, right):
        return self._result(101 * number(left) + 7 * number(right) + self.salt)

    def start(self):
        return self.salt

    def combine(self, total, value):
        return (self.weight * number(total) + number(value)) % 997

    def remove(self, total, value):
        return (number(total) - number(value)) % 997

    def adder(self, key, value, total):
        return self.combine(total, value)

    def subtractor(self, key, value, total):
        return self.remove(total, value)

    def merger(self, key, first, second):
        return self.combine(first, second)
