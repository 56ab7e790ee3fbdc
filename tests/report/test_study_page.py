import json
import re
import subprocess
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.contour import ContourSet
from scipy import stats

import bayescheck as bc
from bayescheck.report import study_page
from bayescheck.report.band_plots import prediction_bands
from bayescheck.report.posterior_plots import closest_pair, overlay
from bayescheck.report.study_page import OMITTED

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")


def table(rows=80):
    rng = np.random.default_rng(0)
    a, site = rng.normal(size=rows), rng.choice(["north", "south"], rows)
    b = a + 0.2 * rng.normal(size=rows)
    return pd.DataFrame({"a": a, "b": b, "site": site, "y": a + b + rng.normal(size=rows)})


def written(result, folder, **keywords):
    """The Markdown, and the names of the figures. No part may have failed."""
    result.report(folder, **keywords)
    text = (folder / "report.md").read_text()
    assert OMITTED not in text
    assert not re.search(r"\bnan\b", text)
    figures = {path.stem for path in folder.glob("figures/*")}
    assert set(re.findall(r"\(figures/(.+)\.png\)", text)) == figures
    return text, figures


@pytest.fixture(scope="module")
def comparison():
    return bc.compare(bc.Regression("y ~ a + b + site"), table(), seed=1)


@pytest.fixture(scope="module")
def report(comparison, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return folder, *written(comparison, folder)


def test_the_report_has_every_part_in_reading_order(comparison, report):
    folder, text, _ = report
    assert f"**{comparison.answer}**" in text
    assert comparison["advi"].reasons[0].rpartition(";")[2] in text
    assert re.findall(r"\(figures/(.+)\.png\)", text) == [
        *("errors", "graph", "posteriors", "pair", "nuts-chains", "nuts-energy", "elbo"),
        *("predictive", "calibration", "sensitivity", "bands"),
    ]
    assert sum(path.stat().st_size for path in folder.glob("figures/*")) < 250_000
    assert plt.get_fignums() == []


def test_the_report_holds_the_json_and_every_fit(comparison, report):
    folder, *_ = report
    assert json.loads((folder / "summary.json").read_text()) == comparison.to_json()
    for method in comparison:
        saved = bc.load(folder / f"{method}.nc")
        pd.testing.assert_frame_equal(saved.summary(), comparison[method].summary())


def test_the_code_in_the_report_reproduces_it(comparison, report):
    code = re.search("```python\n(.*?)```", report[1], re.DOTALL)[1]
    names = {"table": table}
    exec(code.replace("data = ...", "data = table()"), names)
    pd.testing.assert_frame_equal(names["result"].summary(), comparison.summary())


def test_the_pair_is_the_most_correlated_and_its_contour_holds_nine_tenths(comparison):
    figure, draws = closest_pair(comparison), comparison["exact"].posterior.draws
    assert "coef[a] and coef[b]" in figure.caption
    assert f"{np.corrcoef(draws[:, 1], draws[:, 2])[0, 1]:.3f} by exact" in figure.caption
    shaded = next(c for c in figure.figure.axes[1].collections if isinstance(c, ContourSet))
    radius = np.hypot(*shaded.get_paths()[0].vertices.T)
    assert np.median(radius) == pytest.approx(stats.chi(2).ppf(0.9), rel=0.04)


@pytest.mark.parametrize(("shift", "scale", "remark"), [(1e6, 1, "→"), (0, 1e-4, "↑")])
def test_a_wild_method_does_not_ruin_the_axes(comparison, shift, scale, remark):
    good = comparison["fullrank_advi"]
    centre = good.posterior.draws.mean(axis=0)
    values = centre + scale * (good.posterior.values - centre) + shift
    wild = replace(good, estimate=replace(good.posterior, values=values))
    study = replace(comparison, results={"exact": comparison["exact"], "wild": wild})
    summary = comparison["exact"].summary()
    for axes, sd in zip(overlay(study).figure.axes, summary["sd"], strict=True):
        assert np.ptp(axes.get_xlim()) < 8 * sd
        assert axes.get_ylim()[1] < 3 * stats.norm.pdf(0, scale=sd)
        assert remark in axes.texts[0].get_text()


def test_many_parameters_show_the_worst_and_say_so():
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(90, 61))).add_prefix("x")
    exact = bc.fit(bc.Regression("x0 ~ ."), wide, "exact", seed=1)
    draws = exact.idata.copy(deep=True)
    draws["posterior"]["coef"].values[..., 41] += 0.2
    figure = overlay(bc.compare(exact.target, methods=["exact"], fits={"off": draws}, seed=2))
    assert "coef[x42]" in [axes.get_title() for axes in figure.figure.axes]
    assert "9 of 62 parameters, chosen worst first" in figure.caption


def test_an_analysis_adds_sections_and_embeds_a_comparison(comparison, tmp_path):
    with bc.subplots() as (figure, axes):
        axes.plot([0, 1], color=bc.COLOURS["nuts"])
    sections = [bc.Section("Mine", bc.Figure(figure, "Up.", "mine")), comparison.section("Other")]
    coin = bc.fit(bc.Coin(7, 3), seed=1)
    text, figures = written(
        coin, tmp_path, title="Coins", intro="Why.", sections=sections, command="python coins.py"
    )
    assert {"mine", "posteriors", "posteriors-2"} <= figures
    order = ["# Coins", "Why.", "## Verdict", "## Mine", "## Other", comparison.answer, "coins.py"]
    assert sorted(order, key=text.index) == order


def test_a_point_estimate(tmp_path):
    point = bc.fit(bc.Regression("y ~ a + b + site"), table(), "map", seed=1)
    text, figures = written(point, tmp_path)
    assert figures == {"graph", "predictive", "bands"}
    assert "The mode by map" in text


def test_no_result_at_all(tmp_path):
    nothing = bc.compare(bc.Regression("y ~ a", family="student_t"), table(), ["exact"], seed=1)
    text, figures = written(nothing, tmp_path)
    assert figures == {"graph"}
    assert "unavailable" in text
    assert not list(tmp_path.glob("*.nc"))


def test_a_users_model_with_one_short_chain_and_no_reference(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.0])
    result = bc.compare(model, methods=[bc.NUTS(chains=1, draws=50), "advi"], seed=1)
    text, figures = written(result, tmp_path)
    assert figures == {"graph", "posteriors", "nuts-chains", "nuts-energy", "elbo"}
    assert "There is no reference" in text


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        (bc.GP("y ~ a"), lambda y: y),
        (bc.NaiveBayes("y ~ a + site"), lambda y: pd.cut(y, 3, labels=["_low", "mid", "high"])),
        (bc.Regression("y ~ a", family="poisson"), lambda y: np.exp(y / 2).round()),
        (bc.Regression("y ~ a", family="bernoulli"), lambda y: y > 0),
    ],
)
def test_every_kind_of_outcome_is_checked(model, outcome, tmp_path):
    data = table().assign(y=lambda frame: outcome(frame["y"]))
    _, figures = written(bc.fit(model, data, "exact", seed=1), tmp_path)
    assert {"posteriors", "predictive", "calibration", "bands"} <= figures


def test_a_long_table_is_sampled_and_says_so(tmp_path):
    text, _ = written(bc.fit(bc.Regression("y ~ a"), table(50_000), "exact", seed=1), tmp_path)
    assert "a random 1,000 of the 50,000 rows" in text


def test_a_part_that_fails_says_so_and_loses_nothing_else(monkeypatch, tmp_path):
    monkeypatch.setattr(study_page, "overlay", lambda study: 1 / 0)
    page = bc.fit(bc.Coin(7, 3), seed=1).report(tmp_path).read_text()
    assert f"posteriors {OMITTED} (ZeroDivisionError" in page
    assert (tmp_path / "figures" / "predictive.png").exists()


def test_notes_import_nothing_heavy():
    code = (
        "import sys, bayescheck as bc\n"
        "assert bc.fit(bc.Coin(90, 10, priors={'theta': 'Beta(50, 50)'})).notes\n"
        "assert not {'matplotlib', 'arviz', 'arviz_stats', 'pymc', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_noiseless_process_has_no_calibration_plot_and_says_why(tmp_path):
    x = np.linspace(0, 10, 15)
    model, data = bc.GP("y ~ x", priors={"sigma": 0}), pd.DataFrame({"x": x, "y": np.sin(x)})
    text, figures = written(bc.fit(model, data, "exact", seed=1), tmp_path)
    assert "calibration" not in figures
    assert "There is no calibration plot" in text


def test_a_predictor_with_many_levels_is_cut_short(tmp_path):
    data = table().assign(site=[f"the site numbered {at % 20}" for at in range(80)])
    text, _ = written(bc.fit(bc.Regression("y ~ a + site"), data, "exact", seed=1), tmp_path)
    assert "Only 12 levels of site" in text


def test_a_band_along_dates_has_its_ticks_on_the_calendar():
    data = table(48).assign(date=pd.date_range("1990-01-01", periods=48, freq="MS"))
    model = bc.GP("y ~ date", priors={"lengthscale": 300, "amplitude": 1, "sigma": 1})
    [axes] = prediction_bands(bc.fit(model, data, "exact", seed=1)).figure.axes
    assert {"1991", "1992", "1993"} <= {label.get_text() for label in axes.get_xticklabels()}
