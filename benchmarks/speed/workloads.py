"""Each posterior of the race: for us, and for each peer as its documentation would write it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import tables

BAMBI_NAMES = {"intercept": "Intercept", "coef": "common", "sigma": "sigma"}


@dataclass(frozen=True)
class Workload:
    title: str
    table: pd.DataFrame
    kind: str
    formula: str
    priors: dict[str, tuple[str, dict[str, float]]]
    """PyMC's name and keywords."""
    family: str = "normal"
    terms: list[str] = field(default_factory=list)
    """The design's columns, in the order of our `coef`."""

    def ours(self):
        import bayescheck as bc

        priors = {key: getattr(bc, name)(**given) for key, (name, given) in self.priors.items()}
        return getattr(bc, self.kind)(self.formula, family=self.family, priors=priors)

    def design(self) -> np.ndarray:
        return np.column_stack([self.table[term.split(":")].prod(axis=1) for term in self.terms])

    def pymc(self, *, centred: bool = False):
        import pymc as pm

        def prior(key, **options):
            name, given = self.priors[key]
            return getattr(pm, name)(key.partition("[")[0], **given, **options)

        with pm.Model() as model:
            eta = prior("intercept")
            if self.kind == "GP":
                x = self.table[["x"]].to_numpy()
                size, reach = pm.gp.hsgp_approx.approx_hsgp_hyperparams(
                    [0, 10], [0.8, 4], "expquad"
                )
                kernel = prior("amplitude") ** 2 * pm.gp.cov.ExpQuad(1, prior("lengthscale"))
                form = "centered" if centred else "noncentered"
                process = pm.gp.HSGP(m=[size], c=reach, cov_func=kernel, parametrization=form)
                eta = pm.Deterministic("f", eta + process.prior("deviation", X=x))
            elif self.kind == "Lasso":
                widths = prior("scale") / self.design().std(axis=0)
                eta = eta + self.design() @ pm.Laplace("coef", 0, widths)
            else:
                eta = eta + self.design() @ prior("coef", shape=len(self.terms))
            if "site" in self.table:
                site = self.table.site.to_numpy()
                sd = prior("group_sd[site]", shape=1)
                if centred:
                    effects = pm.Normal("group", 0, sd, shape=len(set(site)))
                else:
                    effects = pm.Deterministic("group", sd * pm.Normal("z", shape=len(set(site))))
                eta = eta + effects[site]
            y = self.table[self.formula.split()[0]].to_numpy()
            if self.family == "normal":
                pm.Normal("y", eta, prior("sigma"), observed=y)
            elif self.family == "bernoulli":
                pm.Bernoulli("y", logit_p=eta, observed=y)
            else:
                pm.Poisson("y", pm.math.exp(eta), observed=y)
        return model

    def bambi(self):
        import bambi

        priors = {
            BAMBI_NAMES.get(key, key): bambi.Prior(name, **given)
            for key, (name, given) in self.priors.items()
        }
        right = self.terms
        if sd := priors.pop("group_sd[site]", None):
            priors["1|site"], right = bambi.Prior("Normal", mu=0, sigma=sd), [*right, "(1|site)"]
        # Bambi centres predictors by default, which would move a proper intercept prior.
        centre = self.priors["intercept"][0] == "Flat" or np.allclose(
            self.design().mean(0), 0, atol=0.05
        )
        formula = f"{self.formula.split()[0]} ~ {' + '.join(right)}"
        family = "gaussian" if self.family == "normal" else self.family
        return bambi.Model(formula, self.table, family, priors=priors, center_predictors=centre)


def workload(name: str, seed: int, scale: float, posteriordb: str) -> Workload:
    """Data and prior values both change with the seed, so no cache has seen them."""
    rng = np.random.default_rng(seed)
    stretch = float(rng.uniform(0.9, 1.1))

    def normal(sigma):
        return "Normal", {"mu": 0.0, "sigma": sigma * stretch}

    def resampled(rows):
        table = pd.read_csv(Path(posteriordb) / name / "data.csv")
        return table.sample(round(rows * scale), replace=True, random_state=rng, ignore_index=True)

    def simulated(title, rows, columns, priors, kind="Regression", family="normal", **options):
        table = tables.regression(round(rows * scale), columns, seed, family, **options)
        terms = [f"x{at}" for at in range(columns)]
        formula = "y ~ ." + " + (1 | site)" * ("site" in table)
        priors = {"intercept": normal(5)} | priors
        if family == "normal":
            priors["sigma"] = "HalfNormal", {"sigma": 3 * stretch}
        return Workload(
            f"{title}, {len(table):,} × {columns}", table, kind, formula, priors, family, terms
        )

    if name == "kidiq":
        priors = {"intercept": ("Flat", {}), "coef": ("Flat", {})}
        priors["sigma"] = "HalfCauchy", {"beta": 2.5 * stretch}
        table, terms = resampled(434), ["mom_hs", "mom_iq", "mom_hs:mom_iq"]
        formula = "kid_score ~ mom_hs * mom_iq"
        return Workload(
            f"kidiq, {len(table):,} × 3", table, "Regression", formula, priors, terms=terms
        )
    if name == "diamonds":
        priors = {"intercept": ("StudentT", {"nu": 3, "mu": 8, "sigma": 10 * stretch})}
        priors |= {"coef": normal(1), "sigma": ("HalfStudentT", {"nu": 3, "sigma": 10 * stretch})}
        table = resampled(5000)
        title, terms = f"diamonds, {len(table):,} × 24", list(table.columns[1:])
        return Workload(title, table, "Regression", "log_price ~ .", priors, terms=terms)
    if name == "linear":
        return simulated("linear", 100_000, 20, {"coef": normal(1)})
    if name == "logistic":
        return simulated("logistic", 20_000, 20, {"coef": normal(1)}, family="bernoulli")
    if name == "lasso":
        priors = {"scale": ("HalfNormal", {"sigma": stretch})}
        return simulated("lasso, learned scale", 2000, 100, priors, "Lasso", nonzero=0.2)
    if name == "groups":
        priors = {"coef": normal(1), "group_sd[site]": ("HalfNormal", {"sigma": stretch})}
        return simulated("100 groups", 5000, 2, priors, groups=100)
    priors = {"intercept": normal(2), "amplitude": ("HalfNormal", {"sigma": stretch})}
    priors["lengthscale"] = "InverseGamma", {"alpha": 8.0, "beta": 13 * stretch}
    table = tables.wave(round(100 * scale), seed)
    return Workload(f"Poisson GP, {len(table):,} rows", table, "GP", "y ~ x", priors, "poisson")
