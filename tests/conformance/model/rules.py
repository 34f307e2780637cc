"""Each way in which pystreams may differ from Java. docs/conformance.md explains them."""

from enum import Enum


class Rule(Enum):
    ABSENT_TOMBSTONE = "absent tombstone"
    AGGREGATE_OLD_VALUE = "aggregate old value"
    SUPPRESSED_OLD_VALUE = "suppressed old value"
    SELF_JOIN = "self-join"
    FOREIGN_KEY_ANSWERS = "foreign-key answers"
    JOIN_BEFORE_EXPIRY = "join before expiry"
    UNMATCHED_WAITS = "unmatched row waits"
    UNMATCHED_WHEN_DUE = "unmatched row when due"
    FAR_BOUNDARY = "far boundary"
    SUPPRESS_WAITS = "suppress waits"
    EMIT_BEFORE_EXPIRY = "emit before expiry"
    COGROUP_CLOCK = "cogroup clock"
    BOUNDED_CLOCKS = "bounded clocks"
    CYCLE_REMOVED = "cycle removed"
    TIME_PER_TASK = "stream time per task"
