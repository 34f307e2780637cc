"""Decides whether pystreams agreed with Java on a scenario, and under which rules."""

from tests.conformance.model.rules import Rule
from tests.conformance.model.runner import find_mismatch

TASK_ORDER = "task order"


class Disagreement(AssertionError):
    pass


def compare(scenario, java, ours):
    """The names of the rules that explain the difference: none if the outputs are equal."""
    if reason := find_mismatch(scenario, java):
        raise Disagreement(f"the model does not reproduce Java: {reason}")
    needed = set(Rule)
    if reason := find_mismatch(scenario, ours, needed):
        raise Disagreement(f"pystreams does not follow the rules: {reason}")
    if ours == java:
        return []
    for rule in Rule:
        # Giving up early can only count a rule that was not needed.
        if not find_mismatch(scenario, ours, needed - {rule}, max_steps=5_000):
            needed.remove(rule)
    return sorted(rule.value for rule in needed) or [TASK_ORDER]
