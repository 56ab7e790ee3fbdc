"""A long tail along one of many coordinates is found, and drawn from with the right weights."""

import numpy as np
from scipy import stats

from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.proposal import LIGHT, Proposal
from bayescheck.methods.stretching import Stretched, long_tails

SIZE = 20


def one_long_tail(points):
    heights = stats.t.logpdf(points[:, 3], 3) + stats.norm.logpdf(np.delete(points, 3, 1)).sum(1)
    return heights, None


def test_only_the_long_tail_is_found():
    tails = long_tails(one_long_tail, Gaussian(np.zeros(SIZE), np.eye(SIZE)))
    assert np.flatnonzero(tails).tolist() == [3]


def test_stretched_draws_weigh_a_far_tail_rightly():
    rng = np.random.default_rng(0)
    gaussian = Gaussian(np.full(SIZE, 0.05), np.eye(SIZE) + rng.normal(0, 0.03, (SIZE, SIZE)))
    wanted = np.isin(np.arange(SIZE), [3, 7]) * np.arange(SIZE)
    proposal = Stretched.of(Proposal((gaussian,), np.ones(1), LIGHT), wanted)
    points = proposal.draw(40_000, rng)
    weights = np.exp(one_long_tail(points)[0] - proposal.log_density(points))
    for low, high in (-6, 6), (6, 10):
        terms = weights * ((low < points[:, 3]) & (points[:, 3] < high))
        true = stats.t.cdf(high, 3) - stats.t.cdf(low, 3)
        error = terms.std() / np.sqrt(len(terms))
        assert abs(terms.mean() - true) < 4 * error < 0.5 * true
