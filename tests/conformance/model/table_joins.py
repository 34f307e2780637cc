"""Joins of two tables."""

from tests.conformance.model.base import ABSENT, Row
from tests.conformance.model.rules import Rule
from tests.conformance.model.tables import Table


class KeyJoin(Table):
    def setup(self):
        left, right = (parent.lineage() for parent in self.parents)
        self.remembers = Rule.SELF_JOIN in self.rules and bool(left & right)
        self.stored |= self.remembers
        for parent in self.parents:
            parent.allow_lookups()
        for parent in self.parents[: {"inner": 0, "left": 1, "outer": 2}[self.how]]:
            parent.send_old_values()

    def send_old_values(self, force=True):
        for parent in self.parents:
            parent.send_old_values()
        self.sends_old = True
        return True

    def allow_lookups(self):
        pass

    def joined(self, left, right):
        present = left is not None, right is not None
        exists = {"inner": all(present), "left": present[0], "outer": any(present)}[self.how]
        return self.f.join(left, right) if exists else None

    def get(self, key, as_of=None):
        if self.stored:
            return super().get(key)
        left, right = (parent.get(key) for parent in self.parents)
        value = self.joined(left.value, right.value)
        return ABSENT if value is None else Row(value, max(left.timestamp, right.timestamp))

    def process(self, side, message):
        if not message.latest:
            return
        other = self.parents[1 - side].get(message.key)
        if other.value is None:
            emits_unmatched = self.how == "outer" or (self.how == "left" and side == 0)
            if not emits_unmatched or (message.value, message.old) == (None, None):
                if self.remembers and (old := self.get(message.key).value) is not None:
                    self.update(message.but(value=None, old=old))
                return
        new, old = (
            self.joined(*((other.value, value) if side else (value, other.value)))
            for value in (message.value, message.old)
        )
        if self.remembers:
            old = self.get(message.key).value
        timestamp = max(message.timestamp, other.timestamp)
        self.update(message.but(value=new, old=old, timestamp=timestamp))


class ForeignKeyJoin(Table):
    """Left rows subscribe through one topic, and replies come back through another."""

    may_omit_tombstones = True

    def setup(self):
        for parent in self.parents:
            parent.send_old_values()
            parent.allow_lookups()

    def process(self, side, message):
        if not message.latest:
            return
        if side == 0:
            self.resubscribe(message)
            return
        for (foreign_key, key), left in sorted(self.state("subscribers").items()):
            if foreign_key == message.key:
                self.reply(message.but(key=key, value=(left, message.value)))

    def list_topics(self):
        left, right = (parent.index for parent in self.parents)
        return [(left, right), (right, self.index)]

    def reference(self, value):
        return None if value is None else self.f.foreign_key(value)

    def resubscribe(self, message):
        old, new = self.reference(message.old), self.reference(message.value)

        def send_subscription(foreign_key, request):
            value = foreign_key, request, message.value
            self.model.send(self.index, "subscribe", message.but(value=value))

        if self.how == "left":
            if old not in (None, new):
                send_subscription(old, "leave")
            if (message.old, message.value) != (None, None):
                send_subscription(new, "always reply")
        elif new is None:
            if old is not None:
                send_subscription(old, "leave and reply")
        elif old in (None, new):
            send_subscription(new, "reply if found")
        else:
            send_subscription(old, "leave")
            send_subscription(new, "always reply")

    def subscribe(self, message):
        foreign_key, request, left = message.value
        right = self.parents[1].get(foreign_key)
        if request.startswith("leave"):
            self.state("subscribers").pop((foreign_key, message.key), None)
        elif foreign_key is not None:
            self.state("subscribers")[foreign_key, message.key] = left
        silent = request == "reply if found" and Rule.FOREIGN_KEY_ANSWERS not in self.rules
        if request == "leave" or (silent and right.value is None):
            return
        value = left, None if request == "leave and reply" else right.value
        self.reply(message.but(value=value, timestamp=max(message.timestamp, right.timestamp)))

    def reply(self, message):
        self.model.send(self.index, "resolve", message)

    def resolve(self, message):
        left, right = message.value
        current = self.parents[0].get(message.key).value
        if Rule.FOREIGN_KEY_ANSWERS in self.rules and self.reference(left) == self.reference(
            current
        ):
            left = current
        if left == current:
            exists = left is not None and (right is not None or self.how == "left")
            value = self.f.join(left, right) if exists else None
            self.update(message.but(value=value, old=self.get(message.key).value, latest=True))
