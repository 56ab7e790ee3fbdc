"""Write the tables of this folder that are simulated, or derived from another."""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent
SEED = 1


def diabetes_components() -> pd.DataFrame:
    """The principal components of the standardised predictors, each scaled to an sd of 1."""
    diabetes = pd.read_csv(FOLDER / "diabetes.csv")
    predictors = diabetes.drop(columns="progression")
    scores, _, loadings = np.linalg.svd(
        (predictors - predictors.mean()) / predictors.std(), full_matrices=False
    )
    signs = np.sign(loadings[:, 0])  # LAPACK may return either.
    names = [f"pc{number}" for number in range(1, len(signs) + 1)]
    components = pd.DataFrame(scores * signs * np.sqrt(len(scores)), columns=names)
    return components.round(13).join(diabetes["progression"])


def outliers() -> pd.DataFrame:
    """The line y = 1 + 2x with unit noise. Four rows at the right read 15 too low."""
    rng = np.random.default_rng(SEED)
    x = np.linspace(0, 10, 41)
    faulty = np.isin(np.arange(len(x)), [31, 34, 37, 39])
    y = 1 + 2 * x + rng.normal(size=len(x)) - 15 * faulty
    return pd.DataFrame({"x": x, "y": y.round(2), "faulty": faulty.astype(int)})


def schools() -> pd.DataFrame:
    """Schools' means are Normal(60, 5). Tutoring adds 4, and pupils vary with an sd of 10."""
    rng = np.random.default_rng(SEED)
    sizes = np.geomspace(2, 50, 24).round().astype(int)
    school = np.repeat(np.arange(len(sizes)), sizes)
    true_mean = rng.normal(60, 5, len(sizes))[school]
    tutored = rng.integers(2, size=len(school))
    return pd.DataFrame(
        {
            "school": [f"s{number + 1:02}" for number in school],
            "tutored": tutored,
            "score": rng.normal(true_mean + 4 * tutored, 10).round(1),
            "true_mean": true_mean.round(2),
        }
    )


def signups() -> pd.DataFrame:
    """Three weeks of visitors to three pages, which convert 4%, 4.6% and 5% of them."""
    rng = np.random.default_rng(SEED)
    rates = {"A": 0.040, "B": 0.046, "C": 0.050}
    days = pd.MultiIndex.from_product([range(1, 22), rates], names=["day", "variant"])
    table = days.to_frame(index=False)
    table["visitors"] = rng.poisson(200, len(table))
    table["signups"] = rng.binomial(table["visitors"], table["variant"].map(rates))
    return table


def growth() -> pd.DataFrame:
    """Height against age in years, with a spurt at 13. The sd of heights peaks with it."""
    rng = np.random.default_rng(SEED)
    age = np.sort(rng.uniform(2, 20, 600)).round(2)
    mean = 70 + 82 * (1 - np.exp(-age / 8)) + 30 / (1 + np.exp(-(age - 13) / 1.1))
    sd = 2.2 + 0.2 * age + 3.5 * np.exp(-(((age - 13) / 1.8) ** 2))
    table = pd.DataFrame({"age": age, "height": rng.normal(mean, sd).round(1)})
    return table.assign(true_mean=mean.round(2), true_sd=sd.round(2))


def relapses() -> pd.DataFrame:
    """Weibull months of shape 1.4, with a scale of 20, or 32 if treated. Visits end by month 36."""
    rng = np.random.default_rng(SEED)
    treated = np.arange(240) % 2
    scale = np.where(treated, 32, 20)
    relapse, last_visit = scale * rng.weibull(1.4, 240), rng.uniform(12, 36, 240)
    months, relapsed = np.minimum(relapse, last_visit).round(2), (relapse < last_visit).astype(int)
    return pd.DataFrame(
        {"treated": treated, "months": months, "relapsed": relapsed, "true_scale": scale}
    )


def trials() -> pd.DataFrame:
    """The true log risk ratios are Normal(−0.3, 0.2)."""
    rng = np.random.default_rng(SEED)
    se, true = np.geomspace(0.5, 0.06, 12).round(3), rng.normal(-0.3, 0.2, 12).round(3)
    names = [f"t{number:02}" for number in range(1, 13)]
    return pd.DataFrame(
        {"trial": names, "log_ratio": rng.normal(true, se).round(3), "se": se, "true_ratio": true}
    )


if __name__ == "__main__":
    for make in diabetes_components, outliers, schools, signups, growth, relapses, trials:
        make().to_csv(FOLDER / f"{make.__name__}.csv", index=False)
