import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.distributions.transforms import _default_transform
from pytensor.compile import Mode

import bayescheck as bc
from bayescheck.core.distributions import DISTRIBUTIONS
from bayescheck.core.priors import as_prior
from bayescheck.terms.writer import prior_form

INTERPRETED = Mode(linker="py", optimizer=None)
EXAMPLES = [
    "Flat()",
    "HalfFlat()",
    "Normal(1, 2)",
    "Laplace(1, 2)",
    "StudentT(3, 8, 10)",
    "Cauchy(1, 2)",
    "Logistic(1, 2)",
    "HalfNormal(2)",
    "HalfStudentT(3, 10)",
    "HalfCauchy(2.5)",
    "Exponential(2)",
    "Gamma(2, 3)",
    "InverseGamma(2, 3)",
    "LogNormal(1, 0.5)",
    "Weibull(2, 3)",
    "Beta(2, 3)",
    "Uniform(-1, 4)",
    "TruncatedNormal(1, 2, lower=0.5)",
    "TruncatedNormal(1, 2, upper=0.5)",
]


def test_every_distribution_has_an_example_and_a_public_name():
    assert {as_prior(text).name for text in EXAMPLES} == set(DISTRIBUTIONS) <= set(dir(bc))


@pytest.mark.parametrize("text", EXAMPLES)
def test_scipy_and_pymc_agree_on_density_and_transform(text):
    prior, free = as_prior(text), np.array([-1.3, 0.2, 0.9])
    variable = getattr(pm, prior.name).dist(
        **{key: prior.parameters[key] for key in prior_form(prior).keys}
    )
    values = prior.constrain(free)
    expected = pm.logp(variable, values).eval(mode=INTERPRETED)
    np.testing.assert_allclose(prior.log_density(values), expected, rtol=1e-7)
    np.testing.assert_allclose(prior.unconstrain(values), free)
    if transform := _default_transform(variable.owner.op, variable):
        arguments = pm.math.constant(free), *variable.owner.inputs
        np.testing.assert_allclose(values, transform.backward(*arguments).eval(mode=INTERPRETED))
        jacobian = transform.log_jac_det(*arguments).eval(mode=INTERPRETED)
        np.testing.assert_allclose(prior.log_jacobian(free), jacobian)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("Normal", {"mu": 1.0, "tau": 4.0}),
        ("Gamma", {"mu": 2.0, "sigma": 0.5}),
        ("InverseGamma", {"mu": 2.0, "sigma": 0.5}),
        ("Beta", {"mu": 0.3, "sigma": 0.1}),
        ("Exponential", {"scale": 3.0}),
        ("StudentT", {"nu": 3.0, "lam": 4.0}),
    ],
)
def test_other_parameterisations_are_pymcs(name, keywords):
    expected = pm.logp(getattr(pm, name).dist(**keywords), np.float64(0.4)).eval(mode=INTERPRETED)
    assert getattr(bc, name)(**keywords).log_density(0.4) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Normal(0, -1)", "sigma must be positive"),
        ("Nromal(0, 1)", "Did you mean 'Normal'"),
        ("Normal(0, sd=1)", "'sd'"),
        ("Normal(0, 1, 2)", "3 values"),
        ("Normal(0, 1, sigma=2)", "twice"),
        ("Uniform(3, 1)", "lower must be below upper"),
        ("Gamma(2)", "needs a value for beta"),
        ("Normal(0, 1e999)", "finite"),
        ("Normal(0, 9**9**9)", "Cannot read"),
        ("__import__('os').system('true')", "Cannot read"),
        ("Normal(**{})", "Cannot read"),
        ("(" * 400, "300 characters"),
    ],
)
def test_a_bad_prior_names_its_cause(text, cause):
    with pytest.raises(bc.InputError, match=cause):
        as_prior(text)


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(-1e300, 1e300), st.floats(1e-300, 1e300))
def test_text_loses_nothing(mu, sigma):
    assert as_prior(bc.Normal(mu, sigma).text()) == bc.Normal(mu, sigma)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"(),=-/.* []'\0", "Normal", "Beta", "mu", "1", "0", "inf"])))
def test_any_text_is_a_prior_or_a_clear_error(pieces):
    try:
        prior = as_prior("".join(pieces))
    except bc.InputError:
        return
    assert as_prior(prior.text()) == prior
