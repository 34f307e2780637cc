from collections import Counter

import pytest

from tests.conformance.replay import (
    Promise,
    classify_nodes,
    disable_reordering,
    find_difference,
    generate_scenario,
)

SEEDS = range(40)


# 2564: a task commits between a poll and the release of the records below the new watermark.
# 2838: tombstones of an absent left row precede its insert without a foreign key.
# 7315: a lookup is detached from the left table of a foreign-key join.
# 20094: another partition's timestamp reaches a window before this one's unmatched record.
@pytest.mark.parametrize("seed", [*SEEDS, 2564, 2838, 7315, 20094])
def test_a_backlog_gives_the_results_of_a_live_run(seed):
    assert find_difference(seed) is None


def test_results_differ_without_reordering():
    with disable_reordering():
        assert any(map(find_difference, SEEDS))


def test_most_generated_nodes_are_compared_in_order():
    traits = (each for seed in range(300) for each in classify_nodes(generate_scenario(seed)))
    promises = Counter(each.promise for each in traits)
    assert set(promises) == set(Promise)
    assert promises[Promise.SEQUENCE] > promises.total() / 2
