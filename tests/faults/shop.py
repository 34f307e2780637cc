"""The app under test: joins, repartitions, a window, a rollup, and a store that deletes."""

from datetime import timedelta

from pystreams import JoinWindows, Processor, TumblingWindows, stores

INPUTS = ("orders", "payments", "scans", "views", "prices")
OUTPUTS = ("paid", "totals", "takings", "passages", "rollups", "quotes")
STORES = ("totals", "inside")
WINDOW_MS, GRACE_MS, ROLLUP_MS = 2000, 2000, 10_000


class Turnstile(Processor):
    """A ticket's scans alternately put and delete it, so a missed tombstone shows in the output."""

    def init(self):
        self.inside = self.context.store("inside")

    def process(self, record):
        entered_by = self.inside.get(record.key)
        if entered_by is None:
            self.inside.put(record.key, record.value)
        else:
            self.inside.delete(record.key)
        self.context.forward(record.key, [entered_by, record.value])


def shop(builder, name):
    second = timedelta(seconds=1)
    paid = builder.stream(f"{name}.orders").join(
        builder.stream(f"{name}.payments"),
        lambda user, amount: [user, amount],
        windows=JoinWindows(second, second, grace=60 * second),
    )
    paid.to(f"{name}.paid")

    by_user = paid.map(lambda order, sale: tuple(sale)).repartition(name="by-user").group_by_key()
    by_user.aggregate(
        lambda: [0, 0],
        lambda user, amount, total: [total[0] + 1, total[1] + amount],
        store="totals",
    ).to_stream().to(f"{name}.totals")
    windows = TumblingWindows(
        timedelta(milliseconds=WINDOW_MS), grace=timedelta(milliseconds=GRACE_MS)
    )
    takings = by_user.windowed_by(windows, emit="final").reduce(int.__add__, store="takings")
    takings.to_stream().map(lambda window, total: (window.key, [window.start, total])).to(
        f"{name}.takings"
    )

    rollup_windows = TumblingWindows(timedelta(milliseconds=ROLLUP_MS), grace=timedelta(0))
    everyone = takings.to_stream().group_by(lambda *_: "all", name="everyone")
    rollups = everyone.windowed_by(rollup_windows, emit="final").reduce(
        int.__add__, store="rollups"
    )
    rollups.to_stream().map(lambda window, total: ("all", [window.start, total])).to(
        f"{name}.rollups"
    )

    by_item = builder.stream(f"{name}.views").map(lambda view, item: (item, view))
    prices = builder.table(f"{name}.prices")
    by_item.left_join(prices, lambda view, price: [view, price]).to(f"{name}.quotes")

    builder.add_state_store(stores.key_value("inside"))
    builder.stream(f"{name}.scans").process(Turnstile, stores=["inside"]).to(f"{name}.passages")
