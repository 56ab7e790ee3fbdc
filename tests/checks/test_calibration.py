import numpy as np
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.checks.calibration import CalibrationRecord, Replicate, fractional_ranks

TARGET = bc.Coin(heads=1, tails=1).bind()
LOST = Replicate(bc.Verdict("failed", "It broke."))


def record(ranks, lost=0):
    names = tuple(f"q{at}" for at in range(ranks.shape[1]))
    replicates = [Replicate(bc.Verdict("trusted"), names, row) for row in ranks] + [LOST] * lost
    return CalibrationRecord(TARGET, "nuts", tuple(replicates), 0, 0.95, 0.0)


def ranks_of(rng, count=200, bias=0.0, width=1.0):
    """Of a method whose draws of the first of three quantities are N(bias, width²)."""
    truths = rng.standard_normal((count, 3))
    return special.ndtr((truths - [bias, 0, 0]) / [width, 1, 1])


def test_ranks_are_uniform_with_few_draws_and_with_ties():
    rng = np.random.default_rng(0)
    values = rng.poisson(1.0, (6, 20_000)).astype(float)
    assert stats.kstest(fractional_ranks(values[0], values[1:], rng), "uniform").pvalue > 0.001


def test_a_correct_method_fails_no_more_often_than_stated():
    rng = np.random.default_rng(1)
    alarms = sum(record(ranks_of(rng, 100)).verdict == "untrusted" for _ in range(300))
    assert alarms <= stats.binom.ppf(0.999, 300, 0.01)


@pytest.mark.parametrize("fault", ["bias", "narrow", "wide"])
def test_the_stated_power_is_real(fault):
    rng = np.random.default_rng(2)
    seen = record(ranks_of(rng)).detectable
    planted = {
        "bias": {"bias": seen["bias"]},
        "narrow": {"width": 1 / seen["sd_ratio"]},
        "wide": {"width": seen["sd_ratio"]},
    }[fault]
    found = sum(record(ranks_of(rng, **planted)).verdict == "untrusted" for _ in range(100))
    assert found >= stats.binom.ppf(0.001, 100, 0.8)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"bias": 1}, "sd too high"),
        ({"bias": -1}, "sd too low"),
        ({"width": 0.5}, "too narrow"),
        ({"width": 2}, "too wide"),
    ],
)
def test_the_reason_names_the_quantity_and_the_fault(fault, words):
    (reason,) = record(ranks_of(np.random.default_rng(3), **fault)).reasons
    assert "q0" in reason and words in reason


def test_coverage_is_that_of_the_equal_tailed_interval():
    coverage = record(ranks_of(np.random.default_rng(4), 4000, width=0.5)).table()["coverage"]
    expected = np.array([2 * special.ndtr(0.5 * 1.96) - 1, 0.95, 0.95])
    assert (np.abs(coverage - expected) < 4 * np.sqrt(expected * (1 - expected) / 4000)).all()


def test_a_pass_on_few_replicates_earns_no_trust():
    result = record(ranks_of(np.random.default_rng(5), 20))
    assert result.verdict == "caution" and "run more" in result.reasons[0]


@pytest.mark.parametrize(("lost", "grade"), [(2, "trusted"), (20, "caution"), (99, "untrusted")])
def test_replicates_without_a_result_are_counted(lost, grade):
    result = record(ranks_of(np.random.default_rng(6)), lost)
    assert (result.verdict, result.failures) == (grade, {"It broke.": lost})
