"""Tables: sources, views, aggregations and suppression."""

from tests.conformance.model.base import ABSENT, Operator, Row
from tests.conformance.model.rules import Rule
from tests.conformance.scenario import history_of, window_of


class Table(Operator):
    """As in Java, a table has a store, and sends old values, only if something needs them."""

    always_stored = False

    def __init__(self, model, index, node):
        self.stored = self.always_stored or "store" in node
        self.versioned = history_of(model.nodes, index) is not None
        self.sends_old = False
        self.delayed_joins = []
        super().__init__(model, index, node)

    def send_old_values(self, force=True):
        self.sends_old = self.sends_old or self.stored or self.arrange_old_values(force)
        return self.sends_old

    def arrange_old_values(self, force):
        self.stored = force
        return force

    def allow_lookups(self):
        self.stored = True

    def get(self, key, as_of=None):
        if "history" not in self.node:
            return self.state("rows").get(key, ABSENT)
        versions = [Row(v, at) for (k, at), v in self.state("versions").items() if k == key]
        versions.sort(key=lambda row: row.timestamp)
        if as_of is not None:
            if as_of < self.clock(name="store") - self.node["history"]:
                versions = versions[-1:]
            versions = [row for row in versions if row.timestamp <= as_of]
        return versions[-1] if versions and versions[-1].value is not None else ABSENT

    def update(self, message):
        """Store a change if there is a store, and send it on."""
        key, value, timestamp = message[:3]
        if "history" in self.node:
            if timestamp > self.clock(name="store") and not self.bounded:
                for join in self.delayed_joins:
                    join.release(timestamp - self.node["history"] - 1)
            if timestamp < self.clock(timestamp, "store") - self.node["history"]:
                return
            versions = self.state("versions")
            message = message.but(latest=all(at <= timestamp for k, at in versions if k == key))
            versions[key, timestamp] = value
        elif self.stored:
            message = message.but(latest=True)
            self.state("rows")[key] = ABSENT if value is None else Row(value, timestamp)
        self.emit(message if self.sends_old else message.but(old=None))


class Source(Table):
    def repartitions(self, side):
        return self.parents[side].rekeyed

    def process(self, side, message):
        if message.key is not None:
            self.update(message.but(old=self.get(message.key).value))


class Global(Source):
    always_stored = True

    def emit(self, message):
        pass


class View(Table):
    """filter and map_values."""

    def setup(self):
        self.filters = self.node["op"] != "table_map_values"
        self.may_omit_tombstones = self.filters and not self.parents[0].versioned
        self.sends_old = self.filters and self.parents[0].send_old_values(force=False)

    def arrange_old_values(self, force):
        return self.parents[0].send_old_values(force)

    def allow_lookups(self):
        if not self.stored:
            self.parents[0].allow_lookups()

    def compute(self, key, value):
        if value is None or not self.filters:
            return None if value is None else self.f.value(value)
        if self.node["op"] == "table_filter":
            return value if self.f.test(key, value) else None
        return None if self.f.even(key, value) else value

    def get(self, key, as_of=None):
        if self.stored:
            return super().get(key)
        row = self.parents[0].get(key, as_of)
        value = self.compute(key, row.value)
        return ABSENT if value is None else Row(value, row.timestamp)

    def process(self, side, message):
        new = self.compute(message.key, message.value)
        old = self.get(message.key).value if self.stored else self.compute(message.key, message.old)
        knows_absent = self.filters and self.sends_old and not self.parents[0].versioned
        if not (knows_absent and new is None and old is None):
            self.update(message.but(value=new, old=old))


class Aggregator(Table):
    """count, reduce, aggregate and cogroup of streams."""

    always_stored = True

    def repartitions(self, side):
        return "rekey" in self.node or self.parents[side].rekeyed

    def start(self):
        return {"count": 0, "reduce": None}.get(self.node.get("fold"), self.f.salt)

    def add(self, total, value, subtract=False):
        total = self.start() if total is None else total
        if self.node.get("fold") == "count":
            return total + (-1 if subtract else 1)
        if total is None:
            return value
        return (self.f.remove if subtract else self.f.combine)(total, value)

    def process(self, side, message):
        if message.key is not None and message.value is not None:
            row = self.get(message.key)
            total = self.add(row.value, message.value, side)
            self.replace(row._replace(value=self.old_value(row.value, row.value)), total, message)

    def old_value(self, stored, basis):
        """Java reports what the adder started from as the old value, even of a new row."""
        if Rule.AGGREGATE_OLD_VALUE in self.rules:
            return stored
        return self.start() if basis is None else basis

    def replace(self, row, total, message):
        timestamp = max(row.timestamp, message.timestamp)
        self.update(message.but(value=total, old=row.value, timestamp=timestamp))


class Regroup(Aggregator):
    """group_by on a table."""

    def setup(self):
        self.parents[0].send_old_values()

    def repartitions(self, side):
        return False  # it sends to its own topic

    def process(self, side, message):
        if not message.latest:
            return
        (old_key, old), (new_key, new) = (
            (None, None) if value is None else self.f.pair(message.key, value)
            for value in (message.old, message.value)
        )
        changes = [(old_key, old, None), (new_key, None, new)]
        for key, removed, added in [(new_key, old, new)] if old_key == new_key else changes:
            if key is not None and (removed, added) != (None, None):
                self.model.send(
                    self.index, "receive", message.but(key=key, value=added, old=removed)
                )

    def receive(self, message):
        row = self.get(message.key)
        total = row.value
        if message.old is not None and total is not None:
            total = self.add(total, message.old, subtract=True)
        if message.value is not None:
            total = self.add(total, message.value)
        self.replace(row, total, message)


class Suppress(Table):
    def setup(self):
        self.parents[0].send_old_values()
        self.sends_old = True
        self.window = window_of(self.model.nodes, self.index)
        self.kind = self.window and self.window["window"]
        self.limit = self.node.get("limit")
        if self.limit is None:
            self.limit = self.window["grace"] + self.window["size"] * (self.kind == "session")
            # These windows include their end, so Java lets go while a record can still enter.
            self.limit += Rule.SUPPRESS_WAITS in self.rules and self.kind in ("session", "sliding")

    def allow_lookups(self):
        self.parents[0].allow_lookups()

    def get(self, key, as_of=None):
        if key not in self.state("held"):
            return self.parents[0].get(key)
        old = self.state("held")[key][2]
        return ABSENT if old is None else Row(old, -1)

    def process(self, side, message):
        held = self.state("held")
        since = message.timestamp if "limit" in self.node else message.key.end
        since, _, prior = held.get(message.key, (since, message, message.old))
        if Rule.SUPPRESSED_OLD_VALUE in self.rules:
            message = message.but(old=prior)
        held[message.key] = since, message, prior
        self.clock(message.timestamp)
        self.catch_up()

    def catch_up(self):
        held = self.state("held")
        for since, message, _ in sorted(held.values(), key=self.order):
            if since <= self.clock() - self.limit:
                if Rule.SUPPRESSED_OLD_VALUE in self.rules:
                    del held[message.key]
                if message.value is not None or "limit" in self.node:
                    self.emit(message)
                held.pop(message.key, None)

    def order(self, entry):
        since, key = entry[0], entry[1].key
        if not self.window:
            return since, key
        times = (key.end, key.start) if self.kind == "session" else (key.start,)
        return since, key.key.encode() + b"".join(time.to_bytes(8) for time in times)
