"""The verdict can fail: planted faults are caught, and correct draws pass."""

import numpy as np
import pytest
from scipy import signal

import bayescheck as bc
from bayescheck.checks.reference import Reference
from bayescheck.checks.verdicts import against, examine
from bayescheck.core.estimate import Estimate


@pytest.fixture(scope="module")
def exact(study_table):
    return bc.fit(bc.Regression("y ~ x + w", conjugate=True), study_table, "exact", seed=0)


@pytest.fixture(scope="module")
def judge(exact):
    sample = examine(exact.target, exact.estimate)[0]
    reference = Reference.of(exact.target, sample, "the truth", np.random.default_rng(0))

    def verdict(values, kind="chain", alone=False, **keywords):
        sample, own = examine(exact.target, Estimate(kind, values, **keywords))
        return (own if alone else against(sample, own, reference, bc.Tolerances())).verdict

    return verdict


@pytest.fixture
def correct(exact):
    return lambda seed: exact.posterior.exact.draws(4000, np.random.default_rng(seed)).reshape(
        4, 1000, -1
    )


def test_correct_draws_pass_whatever_the_seed(judge, correct):
    chains = map(correct, range(40))
    assert {judge(values, points=values) for values in chains} == {"trusted"}


@pytest.mark.parametrize("kind", ["chain", "approximation"])
@pytest.mark.parametrize(("shift", "grade"), [(0.2, "caution"), (0.4, "untrusted")])
def test_shifted_draws_are_caught(judge, correct, kind, shift, grade):
    values = correct(1)
    values[..., 3] += shift * values[..., 3].std()
    verdict = judge(values, kind)
    assert verdict == grade and "mean of sigma" in verdict.reasons[0]


@pytest.mark.parametrize(
    ("width", "grade"), [(0.82, "caution"), (0.65, "untrusted"), (1.4, "untrusted")]
)
def test_draws_of_the_wrong_width_are_caught(judge, correct, width, grade):
    values = correct(2)
    centre = values.mean(axis=(0, 1))
    verdict = judge(centre + width * (values - centre))
    assert verdict == grade and "The sd of" in verdict.reasons[0]


def test_right_marginals_with_lost_correlations_are_caught(judge, correct):
    assert judge(np.random.default_rng(0).permuted(correct(3), axis=1)) == "untrusted"


def test_few_correct_draws_are_too_noisy_to_trust(judge, correct):
    verdict = judge(correct(4)[:1, :100], "approximation")
    assert verdict == "caution" and "too noisy" in verdict.reasons[0]


def test_a_stuck_chain_is_caught_with_no_reference(judge, correct):
    values = correct(5)
    values[0] = values[0, 0]
    assert judge(values, alone=True) == "untrusted"


def test_chains_that_never_moved_are_caught(judge, correct):
    assert judge(np.tile(correct(6)[0, 0], (4, 1000, 1)), alone=True) == "untrusted"


def test_slow_chains_are_caught_with_no_reference(judge, correct):
    assert (
        judge(signal.lfilter([1], [1, -0.99], correct(7) - correct(8), axis=1), alone=True)
        == "untrusted"
    )


@pytest.mark.parametrize(("count", "grade"), [(0, "trusted"), (1, "caution"), (41, "untrusted")])
def test_divergences(judge, correct, count, grade):
    diverging = (np.arange(4000) < count).reshape(4, -1)
    assert judge(correct(9), alone=True, sample_stats={"diverging": diverging}) == grade


def test_an_sd_that_rests_on_one_excursion_is_caught(judge, correct):
    values = correct(10)
    values[0, :3, 1] += 40 * values[..., 1].std()
    verdict = judge(values, alone=True, points=values)
    assert verdict == "caution" and "coef[x] rests on a few far draws" in verdict.reasons[0]


def test_a_derived_quantity_with_no_variance_gets_a_note_and_no_alarm(exact, correct):
    points, values = correct(11), correct(11)
    values[..., 1] = np.random.default_rng(0).standard_cauchy((4, 1000))
    sample, own = examine(exact.target, Estimate("chain", values, points=points))
    assert own.verdict == "trusted" and "'coef[x]'" in sample.estimate.notes[0]


@pytest.mark.parametrize(
    ("k", "ess", "error", "grade"),
    [
        (0.3, 1500, 0.03, "trusted"),
        (4.0, 3900, 0.02, "trusted"),
        (0.9, 1500, 0.03, "caution"),
        (0.3, 3000, 0.2, "caution"),
        (0.3, 200, 0.1, "untrusted"),
    ],
)
def test_weights(judge, correct, k, ess, error, grade):
    figures = {"pareto_k": k, "weight_ess": ess, "weight_draws": 4000, "moment_error": error}
    assert judge(correct(12), "weighted", alone=True, diagnostics=figures) == grade
