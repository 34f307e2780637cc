"""What the shop's output and state must be for a given input, and the comparison."""

from collections import Counter, defaultdict

from tests.faults.shop import GRACE_MS, ROLLUP_MS, WINDOW_MS


class Model:
    def __init__(self, sent):
        self.outputs = {"paid": [], "takings": [], "passages": []}
        self.stores = {"totals": {}, "inside": {}}
        self._apply_sales(sent["orders"], sent["payments"])
        self._apply_scans(sent["scans"])
        self._apply_views(sent["views"], sent["prices"])

    def find_differences(self, outputs, stores):
        """`outputs` has each topic's (key, value) records; `stores` each instance's contents."""
        found = []
        for topic, expected in self.outputs.items():
            found += _compare(topic, expected, outputs[topic])
        found += self._check_totals(outputs["totals"])
        for name, expected in self.stores.items():
            actual = [entry for instance in stores for entry in instance[name].items()]
            found += _compare(f"store {name}", expected.items(), actual)
        return found

    def _apply_sales(self, orders, payments):
        users = {order: user for order, user, _ in orders}
        totals, takings, latest = self.stores["totals"], Counter(), 0
        last_sale_times = Counter()
        for order, amount, time in payments:  # never earlier than its order
            user, latest = users[order], max(latest, time)
            self.outputs["paid"].append((order, [user, amount]))
            count, total = totals.get(user, (0, 0))
            totals[user] = [count + 1, total + amount]
            window = user, time - time % WINDOW_MS
            takings[window] += amount
            last_sale_times[window] = max(last_sale_times[window], time)
        self.outputs["takings"] = [
            (user, [start, total])
            for (user, start), total in takings.items()
            if start + WINDOW_MS + GRACE_MS <= latest
        ]
        rollups, rollup_time = Counter(), 0
        for user, (start, total) in self.outputs["takings"]:
            rollups[start - start % ROLLUP_MS] += total
            rollup_time = max(rollup_time, last_sale_times[user, start])
        self.outputs["rollups"] = [
            ("all", [start, total])
            for start, total in rollups.items()
            if start + ROLLUP_MS <= rollup_time
        ]

    def _apply_views(self, views, prices):
        """Each view gets its item's price as of its own time."""
        current, self.outputs["quotes"] = {}, []
        events = [(time, False, item, price) for item, price, time in prices]
        events += [(time, True, item, view) for view, item, time in views]
        for _, is_view, item, value in sorted(events, key=lambda event: event[:2]):
            if is_view:
                self.outputs["quotes"].append((item, [value, current.get(item)]))
            else:
                current[item] = value

    def _apply_scans(self, scans):
        inside = self.stores["inside"]
        for ticket, scan, _ in scans:
            entered_by = inside.pop(ticket, None)
            if entered_by is None:
                inside[ticket] = scan
            self.outputs["passages"].append((ticket, [entered_by, scan]))

    def _check_totals(self, updates):
        """A user's sales may come in any order, but each adds its amount once."""
        steps, last, counts = [], {}, defaultdict(list)
        for user, (count, total) in updates:
            steps.append((user, total - last.get(user, 0)))
            last[user] = total
            counts[user].append(count)
        found = _compare("totals", [tuple(sale) for _, sale in self.outputs["paid"]], steps)
        if wrong := [user for user, seen in counts.items() if seen != [*range(1, len(seen) + 1)]]:
            found.append(
                f"totals: the counts of {len(wrong)} users skip or repeat, as {wrong[0]}'s"
            )
        return found


def _compare(label, expected, actual):
    expected, actual = Counter(map(repr, expected)), Counter(map(repr, actual))
    return [
        f"{label}: {records.total()} {check_results}, such as {min(records)}"
        for check_results, records in (
            ("lost", expected - actual),
            ("unexpected", actual - expected),
        )
        if records
    ]
