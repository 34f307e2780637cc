"""Windowed aggregations."""

from pystreams.record import Windowed
from tests.conformance.model.base import ABSENT, Message, Row
from tests.conformance.model.rules import Rule
from tests.conformance.model.tables import Aggregator


class WindowedFold(Aggregator):
    def setup(self):
        self.size, self.grace = self.node["size"], self.node["grace"]
        self.final = "final" in self.node

    def stored_at(self, window):
        return window.start

    def visible(self, window):
        # The store that Java uses for final results keeps a time window one millisecond longer.
        longer = self.final and self.node["window"] != "session"
        if Rule.FAR_BOUNDARY in self.rules:
            longer = {"session": 1, "sliding": 2}.get(self.node["window"], longer)
        return self.stored_at(window) + longer > self.clock(name="store") - self.retention()

    def rows(self, key):
        rows = self.state("rows").items()
        return {w: row for w, row in sorted(rows) if w.key == key and self.visible(w)}

    def put(self, window, row, old, header):
        self.clock(self.stored_at(window), name="store")
        if row.value is None:
            self.state("rows").pop(window, None)
        else:
            self.state("rows")[window] = row
        if not self.final:
            self.emit(Message(window, *row, header, old if self.sends_old else None))

    def add_to(self, window, row, side, message):
        total = self.add(row.value, message.value, side)
        timestamp = max(row.timestamp, message.timestamp)
        old = self.old_value(self.rows(window.key).get(window, ABSENT).value, row.value)
        self.put(window, Row(total, timestamp), old, message.header)

    def process(self, side, message):
        if message.key is not None and (message.value is not None or self.takes_nulls):
            own = "clock" if side == 0 or Rule.COGROUP_CLOCK in self.rules else "second input"
            self.place(side, message, self.clock(message.timestamp, own) - self.grace)

    def catch_up(self):
        self.emit_closed("")

    def emit_closed(self, header):
        if not self.final:
            return
        horizon, done = self.clock() - self.grace, self.state("done")
        for window, row in sorted(self.state("rows").items(), key=lambda item: item[0][::-1]):
            if self.closed(window, horizon) and window not in done:
                done[window] = True
                if self.emitted_before_expiry(window):
                    self.emit(Message(window, *row, header))

    def emitted_before_expiry(self, window):
        if Rule.EMIT_BEFORE_EXPIRY in self.rules:
            return True
        return self.stored_at(window) >= self.clock(name="store") - self.retention()


class Hopping(WindowedFold):
    takes_nulls = True

    def retention(self):
        return self.size + self.grace

    def closed(self, window, horizon):
        return window.end <= horizon

    def place(self, side, message, horizon):
        for start in range(0, message.timestamp + 1, self.node.get("advance", self.size)):
            window = Windowed(message.key, start, start + self.size)
            if message.timestamp < window.end and not self.closed(window, horizon):
                self.add_to(window, self.rows(message.key).get(window, ABSENT), side, message)
        self.emit_closed(message.header)


class Sliding(WindowedFold):
    takes_nulls = False

    def retention(self):
        return 2 * self.size + self.grace

    def closed(self, window, horizon):
        return window.end < horizon

    def place(self, side, message, horizon):
        key, t, d = message.key, message.timestamp, self.size
        if t + d < horizon:
            return
        near = {w.start: row for w, row in self.rows(key).items() if t - 2 * d <= w.start <= t + 1}
        holding = [start for start in near if start <= t <= start + d]

        def add_to(start, row):
            if start + d >= horizon:
                self.add_to(Windowed(key, start, start + d), row, side, message)

        def open_right_window():
            if holding and near[holding[-1]].timestamp > t and t + 1 not in near:
                self.put(Windowed(key, t + 1, t + 1 + d), near[holding[-1]], None, message.header)

        def open_after(previous):
            start = previous.timestamp + 1
            if 0 < start <= t <= start + d and start not in near:
                add_to(start, ABSENT)

        if t < d:  # these records share the window [0, d]
            for start in filter(None, holding):
                add_to(start, near[start])
            open_right_window()
            open_after(near.get(0, ABSENT))
            add_to(0, near.get(0, ABSENT))
            return
        for start in reversed(holding):
            add_to(start, near[start])
        if near.get(t - d, ABSENT).timestamp < t:
            previous = next((near[start] for start in reversed(near) if start < t - d), None)
            previous = previous or near.get(t - d, ABSENT)
            open_after(previous)
            if t - d not in near:
                add_to(t - d, previous if previous.timestamp >= t - d else ABSENT)
            open_right_window()
        self.emit_closed(message.header)


class Sessions(WindowedFold):
    takes_nulls = True

    def retention(self):
        return self.size + self.grace

    def stored_at(self, window):
        return window.end

    def closed(self, window, horizon):
        return window.end < horizon - self.size

    def emitted_before_expiry(self, window):
        return True

    def place(self, side, message, horizon):
        key, t, gap = message.key, message.timestamp, self.size
        near = [w for w in self.rows(key) if w.start - gap <= t <= w.end + gap]
        near.sort(key=lambda window: window[::-1])
        merged = Windowed(key, min([t] + [w.start for w in near]), max([t] + [w.end for w in near]))
        if not self.closed(merged, horizon):
            total = self.start()
            for window in near:
                old = self.state("rows")[window].value
                total = total + old if self.node.get("fold") == "count" else self.add(total, old)
                if merged != (key, t, t):
                    self.put(window, Row(None, window.end), old, "")
            replaced = self.rows(key).get(merged, ABSENT).value
            old = replaced if Rule.AGGREGATE_OLD_VALUE in self.rules else None
            self.put(merged, Row(self.add(total, message.value, side), merged.end), old, "")
        self.emit_closed(message.header)
