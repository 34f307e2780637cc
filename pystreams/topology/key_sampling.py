"""Infers from sampled keys whether two topics are co-partitioned."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pystreams.errors import AccessError, CoPartitioningError, UnavailableError
from pystreams.operators.source_sink import bind_repartition_key
from pystreams.partitioning import (
    STRATEGIES,
    Partitioner,
    Placement,
    get_partitioner_name,
    resolve_partitioner,
)
from pystreams.serdes import Serde
from pystreams.serdes.base import (
    Codec,
    SerdeTarget,
    get_codec,
    has_schema_ids,
    has_several_encodings,
)
from pystreams.topology.copartitioning import (
    create_key_mismatch_error,
    create_mismatch_error,
    encode_differently,
)

# The evidence that identifies a partitioner, and the limit of `allow_stray_keys`.
MIN_MISPLACED_KEYS = 16
MIN_MISPLACED_SHARE = 0.03


@dataclass
class KeySample:
    """Recent keys of one topic."""

    topic: str
    partitions: int
    key_serde: Serde
    declared: Partitioner | None
    is_internal: bool = False
    # For a repartition topic: the user's topic that it partitions like, and its key serde.
    matches: tuple[str, Serde] | None = None
    is_placed_canonically: bool = False
    record_counts: Counter[tuple[bytes, int]] = field(default_factory=Counter)  # key and partition

    @cached_property
    def partition_by_key(self) -> dict[bytes, int]:
        """The partition that has most of each key's records."""
        if self.matches and has_schema_ids(self.key_serde):
            # Records from before the producers' schema id was known are in other partitions.
            return _apply_to_keys(self.compute_partition, self.hashed_keys)
        return {
            key: partition for (key, partition), _ in reversed(self.record_counts.most_common())
        }

    @cached_property
    def hashed_keys(self) -> dict[bytes, bytes]:
        """The bytes that the partitioner sees, for each raw key."""
        return _apply_to_keys(self._get_hashed_key, {raw: raw for raw, _ in self.record_counts})

    @cached_property
    def decoded_keys(self) -> dict[bytes, object]:
        return _apply_to_keys(
            self._codec.decode,
            {raw: raw for raw in self.hashed_keys if raw in self.partition_by_key},
        )

    @cached_property
    def encodings_by_stored_key(self) -> dict[bytes, list[bytes]]:
        """The raw keys, by the canonical bytes that stores compare."""
        codec = get_codec(self.key_serde, self.topic, is_key=True, target="store")
        canonicalize = codec.canonicalize or bytes
        stored_keys = _apply_to_keys(lambda key: canonicalize(codec.encode(key)), self.decoded_keys)
        encodings: dict[bytes, list[bytes]] = {}
        for raw, stored_key in stored_keys.items():
            encodings.setdefault(stored_key, []).append(raw)
        return encodings

    @cached_property
    def partition_by_stored_key(self) -> dict[bytes, int]:
        return {
            stored_key: self.partition_by_key[raw_keys[0]]
            for stored_key, raw_keys in self.encodings_by_stored_key.items()
        }

    @cached_property
    def partition_by_hashed_key(self) -> dict[bytes, int]:
        """As `partition_by_key`, by the part of each key that a partitioner sees."""
        return {
            hashed: self.partition_by_key[raw]
            for raw, hashed in self.hashed_keys.items()
            if raw in self.partition_by_key
        }

    @cached_property
    def strategy(self) -> Partitioner | None:
        """The declared partitioner, or the one known strategy that the keys clearly fit."""
        if self.declared:
            return self.declared
        misplaced_counts = {
            name: self._count_misplaced(get_partition) for name, get_partition in STRATEGIES.items()
        }
        (best, fewest), (_, most) = sorted(misplaced_counts.items(), key=lambda item: item[1])
        if most - fewest >= MIN_MISPLACED_KEYS and fewest <= MIN_MISPLACED_SHARE * len(
            self.partition_by_hashed_key
        ):
            return "crc32" if best == "crc32" else "murmur2"
        return None

    def compute_partition(self, hashed_key: bytes) -> int:
        return resolve_partitioner(self.declared)(hashed_key, self.partitions)

    def predict_hashed_key(self, key: object) -> bytes:
        """Return the bytes that the application would hash for a key equal to `key`."""
        example = next(iter(self.decoded_keys.values()), None)
        return self._get_hashed_key(self._codec.encode(_order_fields(key, example)))

    @cached_property
    def _get_hashed_key(self) -> Callable[[bytes], bytes]:
        if self.is_internal:
            return (
                bind_repartition_key(self._codec, self.matches, self.is_placed_canonically) or bytes
            )
        return self._codec.get_partition_key or bytes

    @cached_property
    def _codec(self) -> Codec:
        target: SerdeTarget = "repartition" if self.is_internal else "topic"
        return get_codec(self.key_serde, self.topic, is_key=True, target=target)

    def _count_misplaced(self, get_partition: Placement) -> int:
        return sum(
            get_partition(key, self.partitions) != partition
            for key, partition in self.partition_by_hashed_key.items()
        )


def compare_samples(one: KeySample, other: KeySample, allows_stray_keys: bool) -> int:
    """Return the number of misplaced keys, or raise `CoPartitioningError` if it is too high."""
    keys = [*list(one.decoded_keys.values())[:8], *list(other.decoded_keys.values())[:8]]
    if encode_differently(one.key_serde, other.key_serde, keys):
        raise create_key_mismatch_error(one.topic, other.topic, one.key_serde, other.key_serde)
    if one.strategy and other.strategy and one.strategy != other.strategy:
        hashed_keys = one.partition_by_hashed_key.keys() | other.partition_by_hashed_key.keys()
        disagreement_count = _count_disagreements(
            resolve_partitioner(one.strategy),
            resolve_partitioner(other.strategy),
            hashed_keys,
            one.partitions,
        )
        if _exceeds_threshold(disagreement_count, len(hashed_keys)):
            names = (
                f"{get_partitioner_name(one.strategy)} and {get_partitioner_name(other.strategy)}"
            )
            raise create_mismatch_error(one.topic, other.topic, f"their partitioners are {names}")
    one_partitions, other_partitions = one.partition_by_stored_key, other.partition_by_stored_key
    shared = one_partitions.keys() & other_partitions.keys()
    misplaced = sorted(key for key in shared if one_partitions[key] != other_partitions[key])
    is_widespread = _exceeds_threshold(len(misplaced), len(shared))
    if is_widespread or (misplaced and not allows_stray_keys):
        names = " and ".join(
            get_partitioner_name(s.strategy) if s.strategy else "unknown" for s in (one, other)
        )
        error = create_mismatch_error(
            one.topic,
            other.topic,
            f"{len(misplaced)} of {len(shared)} keys found in both sit in different partitions, "
            f"such as {one_partitions[misplaced[0]]} and {other_partitions[misplaced[0]]} "
            f"(partitioners: {names})",
        )
        hint = "To run without joining those keys, set allow_stray_keys=True"
        raise error if is_widespread else CoPartitioningError(f"{str(error).rstrip('.')}. {hint}")
    return len(misplaced)


def check_key_encodings(samples: list[KeySample]) -> None:
    """Raise if two encodings put one key in two partitions, as most other keys will follow."""
    samples = [sample for sample in samples if sample.matches or not sample.is_internal]
    first_seen: dict[bytes, tuple[KeySample, bytes]] = {}
    for sample in samples:
        if not has_several_encodings(sample.key_serde):
            continue
        for stored_key, raw_keys in sample.encodings_by_stored_key.items():
            for raw in raw_keys:
                other, other_raw = first_seen.setdefault(stored_key, (sample, raw))
                if (
                    sample.hashed_keys[raw] != other.hashed_keys[other_raw]
                    and sample.partition_by_key[raw] != other.partition_by_key[other_raw]
                ):
                    raise _create_encoding_error(other, sample)
        if sample.is_internal:
            for other in samples:
                if not other.is_internal:
                    _check_predicted_encodings(sample, other)


def _check_predicted_encodings(internal: KeySample, external: KeySample) -> None:
    """This needs no key that is in both samples, which is rare if there are many keys."""
    predicted = _apply_to_keys(internal.predict_hashed_key, external.decoded_keys)
    different = {raw: each for raw, each in predicted.items() if each != external.hashed_keys[raw]}
    for raw, partition in _apply_to_keys(internal.compute_partition, different).items():
        if partition != external.partition_by_key[raw]:
            raise _create_encoding_error(external, internal)


def _create_encoding_error(one: KeySample, other: KeySample) -> CoPartitioningError:
    topics = " and ".join(map(repr, dict.fromkeys([one.topic, other.topic])))
    cause = "different schema ids or " if has_schema_ids(one.key_serde) else ""
    return CoPartitioningError(
        f"equal keys of {topics} were written with {cause}different bytes (such as field order, "
        "whitespace or trailing zeros) and sit in different partitions, so they would not meet. "
        "Call repartition() on each of your own topics before the join or group_by_key(); for "
        "a table, use stream(...).repartition().to_table()"
    )


def _order_fields(key: Any, example: Any) -> Any:
    """Return `key` with the field order of `example`, if they have the same fields."""
    if type(key) is type(example) is dict and key.keys() == example.keys():
        return {name: _order_fields(key[name], part) for name, part in example.items()}
    return key


def _apply_to_keys[T](function: Callable[[Any], T], inputs: Mapping[bytes, Any]) -> dict[bytes, T]:
    """Map the values of `inputs`, and omit those for which `function` raises."""
    results = {}
    for raw, argument in inputs.items():
        try:
            results[raw] = function(argument)
        except AccessError:
            raise
        except UnavailableError:  # the tasks wait for the registry, and a later check follows
            break
        except Exception:  # the task that reads the key will report it
            continue
    return results


def _count_disagreements(
    place_one: Placement, place_other: Placement, keys: Iterable[bytes], count: int
) -> int:
    disagreement_count = 0
    for key in keys:
        try:
            disagreement_count += place_one(key, count) != place_other(key, count)
        except Exception:  # a custom partitioner need not know the other topic's keys
            continue
    return disagreement_count


def _exceeds_threshold(misplaced_key_count: int, total: int) -> bool:
    return (
        misplaced_key_count >= MIN_MISPLACED_KEYS
        and misplaced_key_count >= MIN_MISPLACED_SHARE * total
    )
