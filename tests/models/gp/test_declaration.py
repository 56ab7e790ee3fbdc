import numpy as np
import pandas as pd
import pytest

import bayescheck as bc


def test_units_change_results_only_by_the_unit(wave, exact_fit):
    data = wave(60).assign(x=lambda d: 1e6 * d.x + 2e9, y=lambda d: 1e-5 * d.y + 3e-3)
    ours = bc.fit(bc.GP("y ~ x"), data, method="exact", seed=1).summary()
    unit = np.where(ours.index == "lengthscale", 1e6, 1e-5)
    origin = np.where(ours.index.isin(["lengthscale", "amplitude", "sigma"]), 0, 3e-3)
    theirs = exact_fit.summary()
    assert (abs((ours["mean"] - origin) / unit - theirs["mean"]) < 2e-3 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["sd"] / unit, theirs["sd"], rtol=2e-3)


def test_a_linear_kernel_over_several_inputs_ignores_their_units(wave):
    model, data = bc.GP("y ~ x + z", kernel="linear"), wave(30)
    means = [
        bc.fit(model, table, method="exact", seed=0).predict()["mean"]
        for table in (data, data.assign(z=1e4 * data["z"] + 1e6))
    ]
    np.testing.assert_allclose(*means, atol=1e-4)


def test_names_are_indexed_only_where_there_are_several(wave):
    def names(formula, kernel):
        return list(bc.GP(formula, kernel=kernel).bind(wave(6)).description.priors)

    assert names("y ~ x", "rbf") == ["intercept", "lengthscale", "amplitude", "sigma"]
    assert names("y ~ x + z", "rbf")[1:3] == ["lengthscale[x]", "lengthscale[z]"]
    assert names("y ~ x + z", "rbf + rbf(x) * periodic(z, period=1)")[1:-1] == [
        "lengthscale[rbf_1, x]",
        "lengthscale[rbf_1, z]",
        "lengthscale[rbf_2]",
        "lengthscale[periodic]",
        "amplitude[rbf_1]",
        "amplitude[rbf_2*periodic]",
        "period",
    ]


@pytest.mark.parametrize(("period", "days"), [("1 year", 365.25), ("36h", 1.5), ("2 weeks", 14)])
def test_a_period_of_dates_counts_days(period, days):
    data = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=5), "y": [1, 3, 2, 5, 4]})
    target = bc.GP("y ~ day", kernel=f"periodic(period='{period}')").bind(data)
    assert float(target.description.priors["period"]) == days


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"kernel": "matern23"}, "Did you mean 'matern"),
        ({"kernel": "2 * rbf"}, "Amplitudes go under priors"),
        ({"kernel": "__import__('os').getcwd()"}, "Cannot read the kernel"),
        ({"kernel": "rbf(lengthscale=2)"}, "under priors"),
        ({"kernel": "periodic(period=-1)"}, "positive number"),
        ({"kernel": "periodic(period='7 days')"}, "'x' is not a date"),
        ({"kernel": "rbf(w)"}, "Unknown input of the kernel 'w'"),
        ({"kernel": "*".join(["(rbf + linear)"] * 4)}, "16 summands"),
        ({"kernel": "rbf(x)", "formula": "y ~ x + z"}, "reads the input 'z'"),
        ({"priors": {"length_scale": 1}}, "Did you mean 'lengthscale'"),
        ({"priors": {"lengthscale": "Normal(0, 1)"}}, "must be positive"),
        ({"priors": {"lengthscale": "HalfFlat()"}}, "improper"),
        ({"family": "categorical"}, "one for each class"),
        ({"formula": "y ~ 1"}, "1 to 20 inputs"),
        ({"formula": "y ~ gp(x)"}, "use Regression"),
        ({"formula": "y ~ trials"}, "'trials' has the same value in every row"),
        ({"formula": "trials ~ x"}, "'trials' has the same value in every row"),
    ],
)
def test_bad_input_is_explained(wave, keywords, message):
    with pytest.raises(bc.InputError, match=message):
        bc.GP(**{"formula": "y ~ x"} | keywords).bind(wave(10))


def test_repeated_inputs_fit_unless_they_contradict_a_noiseless_model():
    data = pd.DataFrame({"x": [0, 1, 2, 1, 3], "y": [0.0, 1, 0.5, 1.2, -1]})
    noiseless = bc.GP("y ~ x", priors={"sigma": 0})
    assert bc.fit(bc.GP("y ~ x"), data, method="exact", seed=0).verdict == "trusted"
    with pytest.raises(bc.InputError, match=r"rows 2\D+4"):
        noiseless.bind(data)
    data.loc[3, "y"] = 1
    fit = bc.fit(noiseless, data, method="exact", seed=0)
    assert fit.verdict == "trusted"
    np.testing.assert_allclose(fit.predict()["mean"], data["y"], atol=1e-12)
