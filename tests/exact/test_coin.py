import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from bayescheck.models.coin import Coin


def test_worked_example():
    exact = Coin(7, 3, priors={"theta": "Beta(2, 2)"}).bind().exact()
    assert exact.basis == "closed form"
    assert_allclose(np.ravel(exact.moments()), [9 / 14, np.sqrt(45 / 2940)], rtol=1e-12)
    assert_allclose(exact.mode(), 8 / 12, rtol=1e-12)


def test_a_uniform_prior_is_a_beta():
    exact = Coin(7, 3, priors={"theta": "Uniform(0, 1)"}).bind().exact()
    assert exact.basis == "closed form"
    assert_allclose(exact.mode(), 0.7)


def test_an_unbounded_density_has_no_mode():
    assert Coin(0, 5, priors={"theta": "Beta(0.5, 0.5)"}).bind().exact().mode() is None


@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        ("Beta(2, 5)", stats.beta(2, 5)),
        ("Uniform(0.2, 0.6)", stats.uniform(0.2, 0.4)),
        ("TruncatedNormal(0.5, 0.1, 0, 1)", stats.truncnorm(-5, 5, 0.5, 0.1)),
    ],
)
def test_any_prior_matches_integration(prior, truth):
    target = Coin(7, 3, priors={"theta": prior}).bind()
    exact, (low, high) = target.exact(), truth.support()

    def integral(heads, end=high):
        return integrate.quad(lambda t: t**heads * (1 - t) ** 3 * truth.pdf(t), low, end, epsabs=0)[
            0
        ]

    levels = np.array([0.025, 0.5, 0.975])
    ends = exact.quantiles(levels)[:, 0]
    assert exact.log_evidence == pytest.approx(np.log(integral(7)), abs=1e-9)
    assert_allclose(exact.moments()[0], integral(8) / integral(7), rtol=1e-9)
    assert_allclose([integral(7, end) / integral(7) for end in ends], levels, atol=1e-5)

    latent = exact.predictive(target.table.frame)
    weights, means, sds = latent.weights[:, 0], latent.mean[:, 0], np.sqrt(latent.variance[:, 0])
    reached = special.ndtr((special.logit(ends)[:, None] - means) / sds) @ weights
    assert_allclose(reached, levels, atol=1e-4)


@pytest.mark.parametrize("prior", ["Beta(2, 3)", "Uniform(0.1, 0.9)"])
def test_leaving_out_a_row_of_counts(prior):
    counts = pd.DataFrame({"won": [3, 0, 5, 2], "tries": [5, 2, 9, 2], "arm": list("abab")})
    target = Coin("won", trials="tries", by="arm", priors={"theta": prior}).bind(counts)
    exact = target.exact()
    without = [target.refit(np.delete(np.arange(4), row)).exact().log_evidence for row in range(4)]
    orderings = np.log(special.comb(counts.tries, counts.won))
    assert_allclose(exact.leave_one_out(), exact.log_evidence - np.array(without) + orderings)
