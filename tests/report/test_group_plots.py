import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.report.group_plots import caterpillars


def test_groups_are_folded_away_in_print_and_their_variance_is_that_of_a_new_one():
    rng, site = np.random.default_rng(0), np.arange(120) % 12
    x = rng.normal(3, 1, 120)
    y = rng.normal(size=12)[site] + rng.normal(size=12)[site] * x + rng.normal(size=120)
    table = pd.DataFrame({"y": y, "x": x, "site": site.astype(str)})
    fit = bc.fit(bc.Regression("y ~ x + (1 + x | site)"), table, "exact", seed=1)
    assert "12 levels of site" in repr(fit)
    assert "group_corr[site, site:x]" in repr(fit)
    assert "group[" not in repr(fit)

    draw = dict(zip(fit.summary().index, fit.posterior.draws[0], strict=False))
    level, slope = draw["group_sd[site]"], draw["group_sd[site:x]"] * x
    expected = level**2 + slope**2 + 2 * draw["group_corr[site, site:x]"] * level * slope
    assert fit.target.variances(fit.posterior.draws[:1])["site"] == pytest.approx(expected.mean())
    columns, levels = fit.target.group_effects()["site:x"]
    assert list(fit.summary().index[columns]) == [f"group[site={at}:x]" for at in levels]
    assert caterpillars(fit) is not None
