"""Seeded Nexmark events, as one data set per topic. Keys are big-endian 64-bit ids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness.datasets import START_MS, Columns, DataSet

# Each group of 50 events has one person, then 3 auctions, then 46 bids.
GROUP_SIZE, AUCTIONS_PER_GROUP, BIDS_PER_GROUP = 50, 3, 46
FIRST_ID, FIRST_CATEGORY, CATEGORY_COUNT = 1000, 10, 5
ACTIVE_AUCTION_COUNT, ACTIVE_PERSON_COUNT = 100, 1000
FUTURE_ID_COUNT = 10  # ids that are chosen before they exist
HOT_ID_STEP = 100
CHANNEL_COUNT = SIDE_INPUT_COUNT = 10_000
HOT_CHANNELS = ["Apple", "Google", "Facebook", "Baidu"]
STATES = ["AZ", "CA", "ID", "OR", "WA", "WY"]
CITIES = ["Bend", "Boise", "Cheyenne", "Kent", "Los Angeles", "Phoenix", "Portland", "Seattle"]
FIRST_EVENT_MS = START_MS - 15_000  # just before midnight, so that there are two days


@dataclass(frozen=True)
class Events:
    event_count: int
    events_per_second: int = 10_000
    seed: int = 1

    @cached_property
    def datasets(self) -> dict[str, DataSet]:
        """The data sets by role. Each is generated on first use."""
        prefix = f"bench-nexmark-{self.event_count}-{self.events_per_second}-{self.seed}"
        group_count = self.event_count // GROUP_SIZE
        generators = {
            "person": (group_count, self._generate_people),
            "auction": (group_count * AUCTIONS_PER_GROUP, self._generate_auctions),
            "bid": (group_count * BIDS_PER_GROUP, self._generate_bids),
            "side_input": (SIDE_INPUT_COUNT, _generate_side_input),
        }
        return {role: DataSet(f"{prefix}-{role}", *each) for role, each in generators.items()}

    @property
    def end_time(self) -> int:
        return FIRST_EVENT_MS + self.event_count * 1000 // self.events_per_second

    def _list_events(self, first_index: int, count_per_group: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the group and the timestamp of each event of one kind."""
        indices = np.arange(self.event_count // GROUP_SIZE * count_per_group)
        groups = indices // count_per_group
        event_numbers = groups * GROUP_SIZE + first_index + indices % count_per_group
        return groups, FIRST_EVENT_MS + event_numbers * 1000 // self.events_per_second

    def _generate_people(self) -> Columns:
        rng = np.random.default_rng([self.seed, 0])
        groups, times = self._list_events(0, 1)
        count = len(groups)
        fields = {
            "id": FIRST_ID + groups,
            "name": _generate_text(rng, count, 12),
            "email": _concatenate(_generate_text(rng, count, 7), "@example.com"),
            "credit_card": pa.array(rng.integers(10**15, 10**16, count)).cast(pa.string()),
            "city": pa.array(CITIES).take(rng.integers(len(CITIES), size=count)),
            "state": pa.array(STATES).take(rng.integers(len(STATES), size=count)),
            "date_time": times,
            "extra": _generate_text(rng, count, 130),
        }
        return _to_columns(fields["id"], times, fields)

    def _generate_auctions(self) -> Columns:
        rng = np.random.default_rng([self.seed, 1])
        groups, times = self._list_events(1, AUCTIONS_PER_GROUP)
        count, initial_bids = len(groups), _generate_prices(rng, len(groups))
        # On average, an auction lasts until ACTIVE_AUCTION_COUNT more have begun.
        event_count = ACTIVE_AUCTION_COUNT * GROUP_SIZE // AUCTIONS_PER_GROUP
        mean_duration = max(event_count * 1000 // self.events_per_second, 1)
        fields = {
            "id": FIRST_ID + np.arange(count),
            "item_name": _generate_text(rng, count, 12),
            "description": _generate_text(rng, count, 50),
            "initial_bid": initial_bids,
            "reserve": initial_bids + _generate_prices(rng, count),
            "date_time": times,
            "expires": times + 1 + rng.integers(2 * mean_duration, size=count),
            "seller": _choose_ids(rng, groups, ACTIVE_PERSON_COUNT, 0.75),
            "category": FIRST_CATEGORY + rng.integers(CATEGORY_COUNT, size=count),
            "extra": _generate_text(rng, count, 390),
        }
        return _to_columns(fields["id"], times, fields)

    def _generate_bids(self) -> Columns:
        rng = np.random.default_rng([self.seed, 2])
        groups, times = self._list_events(1 + AUCTIONS_PER_GROUP, BIDS_PER_GROUP)
        count, last_auctions = len(groups), (groups + 1) * AUCTIONS_PER_GROUP - 1
        channels, urls = _generate_channels(rng)
        channel_indices = np.where(
            rng.random(count) < 0.5,
            rng.integers(len(HOT_CHANNELS), size=count),
            rng.integers(len(HOT_CHANNELS), len(channels), count),
        )
        fields = {
            "auction": _choose_ids(rng, last_auctions, ACTIVE_AUCTION_COUNT, 0.5),
            "bidder": _choose_ids(rng, groups, ACTIVE_PERSON_COUNT, 0.75, hot_offset=1),
            "price": _generate_prices(rng, count),
            "channel": channels.take(channel_indices),
            "url": urls.take(channel_indices),
            "date_time": times,
            "extra": _generate_text(rng, count, 68),
        }
        return _to_columns(fields["auction"], times, fields)


def _generate_side_input() -> Columns:
    ids = np.arange(SIDE_INPUT_COUNT)
    fields = {"id": ids, "label": pa.array(ids).cast(pa.string())}
    return _to_columns(ids, np.full(len(ids), FIRST_EVENT_MS), fields)


def _generate_channels(rng: np.random.Generator) -> tuple[pa.Array, pa.Array]:
    """Return the names and URLs, hot channels first. Of the others, 90% have a channel_id."""
    names = [*HOT_CHANNELS, *(f"channel-{index}" for index in range(CHANNEL_COUNT))]
    suffixes = [
        f"&channel_id={rng.integers(2**31)}" if name not in HOT_CHANNELS and index % 10 else ""
        for index, name in enumerate(names)
    ]
    path = (part for _ in range(3) for part in (_generate_text(rng, len(names), 5), "/"))
    urls = _concatenate("https://www.example.com/", *path, "item.htm?query=1", pa.array(suffixes))
    return pa.array(names), urls


def _choose_ids(
    rng: np.random.Generator,
    last_indices: np.ndarray,
    active_count: int,
    hot_share: float,
    hot_offset: int = 0,
) -> np.ndarray:
    """Choose the hot id, or else a recent or future one. `last_indices` has the newest id's."""
    hot_indices = last_indices // HOT_ID_STEP * HOT_ID_STEP + hot_offset
    lowest_indices = np.maximum(last_indices + 1 - active_count, 0)
    uniform_indices = rng.integers(lowest_indices, last_indices + 1 + FUTURE_ID_COUNT)
    is_hot = rng.random(len(last_indices)) < hot_share
    return FIRST_ID + np.where(is_hot, hot_indices, uniform_indices)


def _generate_prices(rng: np.random.Generator, count: int) -> np.ndarray:
    return np.round(100 * 10 ** (6 * rng.random(count))).astype(np.int64)


def _generate_text(rng: np.random.Generator, count: int, mean_length: int) -> pa.Array:
    """Return lower-case strings whose lengths are within a fifth of `mean_length`."""
    spread = mean_length // 5
    lengths = rng.integers(mean_length - spread, mean_length + spread + 1, count)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    letters = rng.integers(ord("a"), ord("z") + 1, offsets[-1], np.uint8)
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))


def _concatenate(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _to_columns(ids: np.ndarray, times: np.ndarray, fields: dict[str, object]) -> Columns:
    key_buffer = pa.py_buffer(ids.astype(">i8").tobytes())
    keys = pa.Array.from_buffers(pa.binary(8), len(ids), [None, key_buffer]).cast(pa.binary())
    return (
        keys,
        times,
        pa.StructArray.from_arrays(list(map(pa.array, fields.values())), list(fields)),
    )
