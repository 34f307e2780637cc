import pytest

from benchmarks.harness.rates import (
    TooFewSamplesError,
    compute_peer_rate,
    compute_steady_rate,
    merge_samples,
)


def test_the_rate_excludes_the_warm_up():
    assert compute_steady_rate([(5, 100), (9, 200), (13, 600), (17, 1000)]) == pytest.approx(100)


def test_a_peer_rate_excludes_the_wait_for_the_last_commit():
    samples = [(1, 100), (2, 200), (3, 300), (4, 310)]
    assert compute_steady_rate(samples) < compute_peer_rate(samples) == pytest.approx(100)


def test_a_peer_rate_excludes_a_long_warm_up():
    samples = [(1, 100), (9, 500), (12, 800), (14, 1000)]
    assert compute_steady_rate(samples) < compute_peer_rate(samples) == pytest.approx(100)


def test_a_commit_seen_in_two_polls_is_one_sample():
    samples = [(5, 200), (5.03, 500), (10, 600), (10.03, 1000), (15, 1500)]
    assert merge_samples(samples) == [(5.03, 500), (10.03, 1000), (15, 1500)]
    assert compute_peer_rate(merge_samples(samples)) == pytest.approx(100, rel=0.01)


def test_one_commit_gives_no_rate():
    with pytest.raises(TooFewSamplesError):
        compute_steady_rate([(1, 1000)])
