"""One topology for each kind of stored entry. Values are small integers."""

from datetime import timedelta

from pystreams import (
    HoppingWindows,
    JoinWindows,
    Processor,
    SessionWindows,
    SlidingWindows,
    TumblingWindows,
    aggregations,
    stores,
)
from tests.helpers import ms


def _write_windows(table):
    table.to_stream().select_key(lambda w, _: f"{w.key} {w.start} {w.end}").to("out")


def _pair(left, right):
    return [left, right]


def count(builder):
    builder.stream("in").group_by_key().count(store="counts").to_stream().to("out")


def crc32_count(builder):
    grouped = builder.stream("in", partitioner="crc32").group_by_key()
    grouped.count(store="counts").to_stream().to("out")


def history_with_ttl(builder):
    store = stores.key_value("history", ttl=timedelta(days=1))
    grouped = builder.stream("in").group_by_key()
    grouped.aggregate(list, lambda k, v, old: [*old, v], store=store).to_stream().to("out")


def _count_final(builder, windows):
    grouped = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
    _write_windows(grouped.count(store="counts"))


def hopping(builder):
    _count_final(builder, HoppingWindows(ms(200), ms(100), grace=ms(20)))


def offset_windows(builder):
    _count_final(builder, TumblingWindows(ms(200), grace=ms(20), offset=ms(30)))


def sessions(builder):
    _count_final(builder, SessionWindows(ms(60), grace=ms(20)))


def sliding(builder):
    _count_final(builder, SlidingWindows(ms(100), grace=ms(20)))


def suppressed(builder):
    grouped = builder.stream("in").group_by_key()
    counts = grouped.windowed_by(TumblingWindows(ms(200), grace=ms(20))).count()
    _write_windows(counts.suppress("window_closes"))


def agg(builder):
    grouped = builder.stream("in").group_by_key()
    windowed = grouped.windowed_by(TumblingWindows(ms(200), grace=ms(20)), emit="final")
    _write_windows(windowed.agg(total=aggregations.sum(int), highest=aggregations.max(int)))
    grouped.agg(mean=aggregations.mean(int)).to_stream().to("out")


def outer_join(builder):
    windows = JoinWindows(ms(50), ms(50), grace=ms(20))
    builder.stream("in").outer_join(builder.stream("other"), _pair, windows=windows).to("out")


def table_join(builder):
    builder.stream("in").left_join(builder.table("other"), _pair).to("out")


def rekeyed_table_join(builder):
    rekeyed = builder.stream("in").select_key(lambda key, value: f"k{value}")
    rekeyed.left_join(builder.table("other"), _pair).to("out")


def repeated_lookup(builder):
    table = builder.table("other")
    joined = builder.stream("in").left_join(table, _pair)
    joined.select_key(lambda _, pair: f"k{pair[0]}").left_join(table, _pair).to("out")


def versioned_join(builder):
    table = builder.table("other", store=stores.versioned("rows", history=ms(5000)))
    builder.stream("in").left_join(table, _pair, grace=ms(40)).to("out")


def foreign_key_join(builder):
    joined = builder.table("in").join(builder.table("other"), _pair, foreign_key=lambda v: f"k{v}")
    joined.to_stream().to("out")


class CountByValue(Processor):
    def init(self):
        self._store = self.context.store("by-value")

    def process(self, record):
        self._store.put(f"v{record.value}", (self._store.get(f"v{record.value}") or 0) + 1)


def count_by_value(builder):
    builder.add_state_store(stores.key_value("by-value"))
    builder.stream("in").process(CountByValue, stores=["by-value"]).to("out")


def deduplicate(builder):
    builder.stream("in").deduplicate(within=ms(300), id=lambda key, value: value % 2).to("out")


class ReportSilence(Processor):
    def process(self, record):
        self.context.set_timer(record.timestamp + 150)

    def on_timer(self, key, timestamp, name):
        self.context.forward(key, timestamp)


def timers(builder):
    builder.stream("in").process(ReportSilence).to("out")


def panes(builder):
    windows = HoppingWindows(ms(300), ms(100), grace=ms(20))
    windowed = builder.stream("in").group_by_key().windowed_by(windows, emit="final")
    _write_windows(windowed.agg(total=aggregations.sum(int)))


def distinct(builder):
    counts = builder.stream("in").group_by_key().agg(n=aggregations.count_distinct(int), store="n")
    counts.to_stream().to("out")


def count_with_config(builder, name):
    """For a `ClusterFixture`."""
    store = stores.key_value("counts", changelog_config={"min.cleanable.dirty.ratio": "0.250"})
    builder.stream(f"{name}.in").group_by_key().count(store=store).to_stream().to(f"{name}.out")
