"""A quick slice of the trust benchmark, and checks of the benchmark itself."""

import json
import subprocess
import sys
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.workflow.run import Settings
from benchmarks.trust.measuring import KINDS, SharedRun, measure
from benchmarks.trust.sampled_truths import by_hamiltonian, by_importance
from benchmarks.trust.tables import markdown, scored
from benchmarks.trust.truths import NoTruth, log_normal, on_grid

METHODS = ("auto", "importance", "nuts", "advi", "fullrank_advi", "laplace")
# Three compiled structures in all.
SLICE = (
    "few_rows",
    "strong_correlation",
    "wild_scales",
    "prior_in_conflict",
    "separation",
    "zero_counts",
)


@pytest.fixture(scope="module")
def records():
    return [record for kind in SLICE for seed in (0, 1) for record in measure(kind, seed, METHODS)]


def test_no_wrong_fit_is_trusted(records):
    fits = scored(records)
    assert fits["wrong"].sum() >= 10
    assert fits[fits["wrong"] & fits["trusted"]].to_dict("records") == []


def test_close_fits_are_rarely_untrusted(records):
    close = scored(records).query("close")
    assert len(close) >= 20 and close["untrusted"].mean() <= 0.05


def test_auto_is_trusted_and_right(records):
    assert "`auto` ended trusted and right on 12 of 12" in markdown(records)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        ("centred_schools", 2),  # Even weights that miss the neck.
        ("two_modes", 10),  # A mode that few prior draws lead to.
        ("separation_with_cauchy_prior", 0),  # A tail that Pareto k does not show.
        ("prior_in_conflict", 5),  # A slight, far mode that sets the sds.
        ("two_change_points", 312),  # Far values of a discrete variable that set its sd.
    ],
)
def test_hard_posteriors_are_matched_or_not_trusted(kind, seed):
    fits = scored(list(measure(kind, seed, ("importance", "nuts", "fullrank_advi"))))
    assert fits["wrong"].any() and not (fits["wrong"] & fits["trusted"]).any()


@pytest.mark.parametrize("kind", ["local_level", "occupancy"])
def test_a_rewritten_pymc_model_is_trusted_and_right(kind):
    fits = scored(list(measure(kind, 0, ["nuts"])))
    assert (fits["graded"] & fits["trusted"] & ~fits["wrong"]).all()


def test_a_run_that_was_cut_short_goes_on_where_it_stopped(tmp_path):
    out = tmp_path / "records.jsonl"
    command = [sys.executable, "-m", "benchmarks.trust", "--kinds", "few_rows", "--out", str(out)]
    for seeds in ["0"], ["0", "1"]:
        arguments = [*command, "--methods", "exact", "--seeds", *seeds]
        subprocess.run(arguments, check=True, capture_output=True, cwd=Path(__file__).parents[2])
    assert [json.loads(line)["seed"] for line in out.read_text().splitlines()] == [0, 1]


def test_sharing_a_run_gives_what_fit_gives():
    case = KINDS["few_rows"](np.random.default_rng([0, crc32(b"few_rows")]))
    run = SharedRun(case.model.bind(case.data), Settings.of(3))
    for method in "nuts", "advi":
        shared, alone = run.fit(method), bc.fit(case.model, case.data, method, seed=3)
        assert shared.reasons == alone.reasons
        np.testing.assert_array_equal(shared.posterior.values, alone.posterior.values)


def test_the_grid_finds_the_moments_of_a_narrow_skewed_density():
    first, second = stats.gamma(3, scale=0.1), stats.norm(7, 0.2)
    drawn = on_grid(
        lambda a, b: (first.logpdf(a) + second.logpdf(b))[:, 0],
        [(0, 30), (-30, 30)],
        np.random.default_rng(0),
    )
    for draws, truth in zip(drawn, (first, second), strict=True):
        moments = draws.mean(), draws.std()
        assert moments == pytest.approx((truth.mean(), truth.std()), abs=0.01 * truth.std())


def test_a_grid_that_does_not_settle_gives_no_truth():
    rng = np.random.default_rng(0)
    with pytest.raises(NoTruth):
        on_grid(lambda a: rng.normal(0, 5, len(a)), [(0, 1)], rng)


def test_the_samplers_for_truths_find_a_skewed_density():
    rng, sd = np.random.default_rng(0), special.polygamma(1, 3) ** 0.5

    def log_gamma(t):
        return 3 * t - np.exp(t)

    weighted = by_importance(lambda t, x: log_gamma(t) + log_normal(x, t, 1), np.zeros(2), rng)[0]
    (moved,), _ = by_hamiltonian(lambda z, t: (log_gamma(t), 0 * z), np.zeros(1), 3, rng)
    for draws in weighted, moved:
        # Four standard errors at the 5,000 effective draws that a truth has.
        expected = pytest.approx((special.digamma(3), sd), abs=4 * sd / 5000**0.5)
        assert (draws.mean(), draws.std()) == expected
