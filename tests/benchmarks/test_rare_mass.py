"""The benchmark's truth for rare mass, against a closed form."""

import numpy as np
from scipy import stats

from benchmarks.trust.rare_mass import LARGEST_ERROR, with_rare_mass


def test_mass_too_rare_to_draw_gets_its_weight():
    def log_density(x, y):
        far = np.log(1e-5) + stats.norm.logpdf(x, 300, 20) + stats.norm.logpdf(y, 0, 20)
        return np.logaddexp(stats.norm.logpdf(x) + stats.norm.logpdf(y), far)

    rng = np.random.default_rng(0)
    main = rng.normal(size=(2, 20_000))
    draws, weights = with_rare_mass(log_density, main, np.zeros(2), np.full(2, 200.0), rng)
    true = 1 + 1e-5 * (300**2 + 20**2)
    assert abs(np.cov(draws[0], aweights=weights) / true - 1) < 4 * LARGEST_ERROR
