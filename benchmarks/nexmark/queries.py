"""The Nexmark queries in the pystreams DSL. Each returns the stream or table of its results.

`source.people` and `source.auctions` are keyed by their id, and `source.bids` by their auction.
"""

import re
import time
from dataclasses import dataclass
from datetime import UTC, timedelta
from statistics import fmean

from pystreams import (
    CalendarWindows,
    HoppingWindows,
    JoinWindows,
    SessionWindows,
    StreamsBuilder,
    TumblingWindows,
    serdes,
)
from pystreams import aggregations as agg

ID = serdes.Long()
SECOND, DAY, NO_GRACE = timedelta(seconds=1), timedelta(days=1), timedelta(0)
TEN_SECONDS = TumblingWindows(10 * SECOND, grace=NO_GRACE)
DAYS = CalendarWindows("day", time_zone=UTC, grace=NO_GRACE)
PRICE_BANDS = {
    "total": None,
    "rank1": lambda bid: bid["price"] < 10_000,
    "rank2": lambda bid: 10_000 <= bid["price"] < 1_000_000,
    "rank3": lambda bid: bid["price"] >= 1_000_000,
}
CHANNEL_IDS = {"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}
CHANNEL_ID_PATTERN = re.compile(r"(?:&|^)channel_id=([^&]*)")


@dataclass
class Source:
    builder: StreamsBuilder
    topics: dict[str, str]  # by role
    archive_directory: str

    @property
    def people(self):
        return self.builder.stream(self.topics["person"], key_serde=ID)

    @property
    def auctions(self):
        return self.builder.stream(self.topics["auction"], key_serde=ID)

    @property
    def bids(self):
        return self.builder.stream(self.topics["bid"], key_serde=ID)


@dataclass
class ArchivedBid:
    auction: int
    bidder: int
    price: int
    date_time: int
    extra: str


def project_bid(bid):
    return {
        "auction": bid["auction"],
        "bidder": bid["bidder"],
        "price": bid["price"],
        "date_time": bid["date_time"],
        "extra": bid["extra"],
    }


def combine(bid, auction):
    return auction | bid | {"opened": auction["date_time"], "auction_extra": auction["extra"]}


def find_winning_bids(source, joiner):
    """The highest bid that each auction got while it was open. The earlier wins a tie."""
    return (
        source.bids.join(source.auctions.to_table(), joiner)
        .filter(lambda _, bid: bid["date_time"] <= bid["expires"])
        .group_by_key()
        .reduce(lambda best, bid: bid if bid["price"] > best["price"] else best)
        .suppress("unchanged")
    )


def summarize_sale(bid, auction):
    return {
        "price": bid["price"],
        "date_time": bid["date_time"],
        "expires": auction["expires"],
        "category": auction["category"],
        "seller": auction["seller"],
    }


def count_by_price_band(*, distinct):
    counts = {f"{band}_bids": agg.count(where=where) for band, where in PRICE_BANDS.items()}
    return counts | {
        f"{band}_{field}s": agg.count_distinct(field, where=where)
        for field in distinct
        for band, where in PRICE_BANDS.items()
    }


def q0(source):
    """Pass through"""
    return source.bids.map_values(project_bid)


def q1(source):
    """Convert the currency"""
    return source.bids.map_values(lambda bid: project_bid(bid) | {"price": 0.908 * bid["price"]})


def q2(source):
    """Select some auctions"""
    return source.bids.filter(lambda auction, _: auction % 123 == 0).map_values(
        lambda bid: {"auction": bid["auction"], "price": bid["price"]}
    )


def q3(source):
    """Category-10 sellers in three states"""
    sellers = source.people.filter(lambda _, person: person["state"] in ("OR", "ID", "CA"))
    auctions = source.auctions.filter(lambda _, auction: auction["category"] == 10)
    return auctions.to_table().join(
        sellers.to_table(),
        lambda _, seller: {name: seller[name] for name in ("name", "city", "state")},
        foreign_key=lambda auction: auction["seller"],
    )


def q4(source):
    """Mean winning price by category"""
    return (
        find_winning_bids(source, summarize_sale)
        .group_by(lambda _, sale: (sale["category"], {"price": sale["price"]}), key_serde=ID)
        .agg(mean_price=agg.mean("price"))
    )


def q5(source):
    """Auctions with most bids, 10 s by 2 s"""

    def keep_highest(leaders, others):
        difference = leaders[0]["bid_count"] - others[0]["bid_count"]
        return leaders if difference > 0 else others if difference else leaders + others

    return (
        source.bids.group_by_key()
        .windowed_by(HoppingWindows(10 * SECOND, 2 * SECOND, grace=NO_GRACE), emit="final")
        .count()
        .to_stream()
        .map(
            lambda w, n: (w.start, [{"window_ms": w.start, "auction": w.key, "bid_count": n}]),
            key_serde=ID,
        )
        .group_by_key()
        # The counts of one window have timestamps within it, so they form one session.
        .windowed_by(SessionWindows(10 * SECOND, grace=NO_GRACE), emit="final")
        .reduce(keep_highest)
        .to_stream()
        .flat_map_values(lambda leaders: leaders)
    )


def q6(source):
    """Mean price of a seller's last ten auctions"""
    return (
        find_winning_bids(source, summarize_sale)
        .group_by(
            lambda id, sale: (sale["seller"], {"id": id, "price": sale["price"]}), key_serde=ID
        )
        .agg(sales=agg.top_n(10, by="id"))
        .map_values(lambda row: row["sales"] or None)
        .map_values(lambda sales: {"mean_price": fmean([sale["price"] for sale in sales])})
    )


def q7(source):
    """Highest bid of each 10 s"""
    return (
        source.bids.map_values(project_bid)
        .group_by(lambda *_: "all")
        .windowed_by(TEN_SECONDS, emit="final")
        .agg(highest=agg.max_by("price"))
        .to_stream()
        .map_values_with_key(lambda window, row: row["highest"] | {"window_ms": window.start})
    )


def q8(source):
    """New people who sell in the same 10 s"""
    sellers = source.auctions.map(lambda _, auction: (auction["seller"], True), key_serde=ID)
    return (
        source.people.group_by_key()
        .cogroup(lambda _, person, row: row | {"name": person["name"]})
        .cogroup(sellers.group_by_key(), lambda _, sells, row: row | {"sells": sells})
        .windowed_by(TEN_SECONDS, emit="final")
        .aggregate(dict)
        .to_stream()
        .filter(lambda _, row: "name" in row and "sells" in row)
        .map_values_with_key(
            lambda w, row: {"id": w.key, "name": row["name"], "window_ms": w.start}
        )
    )


def q9(source):
    """Winning bid of each auction"""
    return find_winning_bids(source, combine)


def q10(source):
    """Archive by day and minute"""
    source.bids.map_values(project_bid).to_parquet(
        source.archive_directory, schema=ArchivedBid, partition_by_time="dt=%Y%m%d/hm=%H%M"
    )


def q11(source):
    """Bids per bidder and session"""
    return (
        source.bids.map(lambda _, bid: (bid["bidder"], 1), key_serde=ID)
        .group_by_key()
        .windowed_by(SessionWindows(10 * SECOND, grace=NO_GRACE), emit="final")
        .count()
        .to_stream()
        .map_values_with_key(
            lambda w, n: {"bidder": w.key, "bid_count": n, "first_ms": w.start, "last_ms": w.end}
        )
    )


def q12(source):
    """Bids per bidder in 10 s of processing time"""
    bids = source.builder.stream(
        source.topics["bid"], key_serde=ID, timestamp_extractor=lambda _: time.time_ns() // 10**6
    )
    return (
        bids.map(lambda _, bid: (bid["bidder"], 1), key_serde=ID)
        .group_by_key()
        .windowed_by(TEN_SECONDS, emit="final", idle_timeout=SECOND)
        .count()
        .to_stream()
        .map_values_with_key(lambda w, n: {"bidder": w.key, "bid_count": n, "window_ms": w.start})
    )


def q13(source):
    """Join to a fixed table"""
    return source.bids.join(
        source.builder.global_table(source.topics["side_input"], key_serde=ID),
        lambda bid, row: project_bid(bid) | {"label": row["label"]},
        key=lambda auction, _: auction % 10_000,
    )


def q14(source):
    """Filter and calculate"""

    def classify(bid):
        hour = bid["date_time"] // 3_600_000 % 24
        period = "day" if 8 <= hour <= 18 else "night" if hour <= 6 or hour >= 20 else "other"
        price, c_count = 0.908 * bid["price"], bid["extra"].count("c")
        return project_bid(bid) | {"price": price, "time_of_day": period, "c_count": c_count}

    bids = source.bids.filter(lambda _, bid: 1_000_000 < 0.908 * bid["price"] < 50_000_000)
    return bids.map_values(classify)


def q15(source):
    """Daily distinct counts"""
    return (
        source.bids.map_values(lambda bid: {n: bid[n] for n in ("auction", "bidder", "price")})
        .group_by(lambda *_: "all")
        .windowed_by(DAYS)
        .agg(**count_by_price_band(distinct=["bidder", "auction"]))
    )


def q16(source):
    """Daily distinct counts by channel"""
    fields = ("auction", "bidder", "price", "date_time")
    return (
        source.bids.map(lambda _, bid: (bid["channel"], {name: bid[name] for name in fields}))
        .group_by_key()
        .windowed_by(DAYS)
        .agg(
            last_minute=agg.max(lambda bid: bid["date_time"] // 60_000 % 1440),
            **count_by_price_band(distinct=["bidder", "auction"]),
        )
    )


def q17(source):
    """Daily statistics by auction"""
    return (
        source.bids.group_by_key()
        .windowed_by(DAYS)
        .agg(
            **count_by_price_band(distinct=[]),
            min_price=agg.min("price"),
            max_price=agg.max("price"),
            mean_price=agg.mean("price"),
            sum_price=agg.sum("price"),
        )
    )


def q18(source):
    """Newest bid per bidder and auction"""
    return source.bids.select_key(
        lambda auction, bid: [bid["bidder"], auction], key_serde=serdes.Json()
    ).to_table()


def q19(source):
    """Top ten bids per auction"""
    return source.bids.group_by_key().agg(bids=agg.top_n(10, by="price")).suppress("unchanged")


def q20(source):
    """Bids with their category-10 auction"""
    auctions = source.auctions.filter(lambda _, auction: auction["category"] == 10)
    return source.bids.join(auctions, combine, windows=JoinWindows(DAY, DAY, grace=NO_GRACE))


def q21(source):
    """Extract a channel id"""

    def add_channel_id(bid):
        channel_id = CHANNEL_IDS.get(bid["channel"].lower())
        if channel_id is None and (match := CHANNEL_ID_PATTERN.search(bid["url"])):
            channel_id = match[1]
        row = {name: bid[name] for name in ("auction", "bidder", "price", "channel")}
        return row | {"channel_id": channel_id}

    return source.bids.map_values(add_channel_id).filter(lambda _, r: r["channel_id"] is not None)


def q22(source):
    """Split the URL"""

    def add_directories(bid):
        dir1, dir2, dir3 = bid["url"].split("/")[3:6]
        row = {name: bid[name] for name in ("auction", "bidder", "price", "channel")}
        return row | {"dir1": dir1, "dir2": dir2, "dir3": dir3}

    return source.bids.map_values(add_directories)
