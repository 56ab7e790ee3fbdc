import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from bayescheck.exact.single_weight import LaplaceWeight


@pytest.mark.parametrize(
    ("estimate", "width"),
    [(0, 1), (1.5, 0.4), (-3, 0.2), (80, 2), (-500, 0.01), (3, 1e-5), (100, 0.01), (1, 1e4)],
)
def test_two_truncated_normals_match_integration(estimate, width):
    weight = LaplaceWeight(estimate + 2, 1.0, 2.0, width)
    mean, variance, third, fourth = weight.cumulants
    sd = np.sqrt(variance)

    def density(z):
        w = mean + sd * z - 2
        log_joint = -((w - estimate) ** 2) / 2 - abs(w) / width - np.log(2 * width)
        return sd * np.exp(log_joint - weight.log_integral)

    def integral(power, end=40):
        kinks = [kink for kink in [(2 - mean) / sd] if -40 < kink < end]
        return integrate.quad(lambda z: z**power * density(z), -40, end, points=kinks, limit=200)[0]

    expected = [1, 0, 1, third / sd**3, fourth / sd**4 + 3]
    assert_allclose([integral(power) for power in range(5)], expected, atol=1e-7)
    levels = np.array([1e-4, 0.3, 0.975])
    points = weight.quantile(levels)
    assert_allclose([integral(0, end) for end in (points - mean) / sd], levels, rtol=1e-6)
    assert_allclose(weight.cdf(points), levels, rtol=1e-6)
    assert_allclose(weight.density(points) * sd, density((points - mean) / sd), rtol=1e-7)
