"""Forecasting Mauna Loa's carbon dioxide with trend and season, scored on held-out years."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS
from scipy import stats

import bayescheck as bc

SEED = 1
FITTED_YEARS, HELD_OUT_YEARS, RECENT_MONTHS = 18, 8, 48


def kernel_parts(fit: bc.Fit) -> bc.Section:
    modes = hyperparameters(fit)
    return bc.Section(
        "Trend and season",
        "The kernel is a sum. Its linear part is the long rise, matern32 holds slow departures "
        "from that line, and periodic times rbf is a yearly cycle whose shape may drift. The "
        "method map sets the hyperparameters by maximising marginal likelihood times prior.",
        bc.Table(
            modes.rename_axis("hyperparameter").to_frame("mode"),
            "Length scales are in days, but periodic's has no unit. Amplitudes and sigma are in "
            "ppm, but linear's is in ppm a day.",
        ),
        bc.Bullets(fit.notes) if fit.notes else None,
    )


def hyperparameters(fit: bc.Fit) -> pd.Series:
    return fit.summary()["mode"].filter(regex="^(lengthscale|amplitude|sigma)")


def repeat_last_year(past: pd.DataFrame, years: int) -> np.ndarray:
    """The last twelve months again and again, raised by the last ten years' average rise."""
    yearly = past.co2.to_numpy()[-11 * 12 :].reshape(-1, 12)
    rise = np.diff(yearly.mean(axis=1)).mean()
    return (yearly[-1] + rise * np.arange(1, years + 1)[:, None]).ravel()


def held_out(fit: bc.Fit, past: pd.DataFrame, future: pd.DataFrame) -> bc.Section:
    forecast = fit.forecast(len(future)).assign(co2=future.co2.to_numpy())
    error, naive = forecast["mean"] - forecast.co2, repeat_last_year(past, HELD_OUT_YEARS)
    months = pd.DataFrame(
        {
            "GP error": error.abs(),
            "baseline error": (naive - forecast.co2).abs(),
            "GP sd": forecast["sd"],
            "share in the band": forecast.co2.between(forecast.lower, forecast.upper),
            "log density": stats.norm.logpdf(error, scale=forecast["sd"]),
        }
    )
    years, overall = months.groupby(forecast.date.dt.year.astype(str)).mean(), months.mean()

    with bc.subplots(1, 2, width_ratios=[2, 3]) as (figure, panels):
        for axes, shown in zip(panels, (past, past.tail(36)), strict=True):
            axes.plot(shown.date, shown.co2, color="0.45", linewidth=0.8, label="fitted months")
            axes.fill_between(
                forecast.date, forecast.lower, forecast.upper, alpha=0.25, label="95% band"
            )
            axes.plot(forecast.date, forecast["mean"], linewidth=0.8, label="forecast")
        panels[1].plot(future.date, future.co2, ".", color="black", markersize=3, label="held out")
        panels[0].set(title="All the years", ylabel="CO₂, ppm")
        panels[1].set_title("The held-out years")
        panels[1].legend(ncols=2)
    ours, theirs = overall["GP error"], overall["baseline error"]
    return bc.Section(
        "The forecast against held-out years",
        f"The fit saw nothing after {past.date.max():%B %Y}. Over the next {len(future)} months "
        f"its mean absolute error is {ours:.2f} ppm, {'less' if ours < theirs else 'more'} than "
        f"the {theirs:.2f} of a baseline that repeats the last year and adds the last decade's "
        f"average rise. The 95% band holds {overall['share in the band']:.0%} of the months, and "
        f"on average the forecast runs {abs(error.mean()):.2f} ppm "
        f"{'high' if error.mean() > 0 else 'low'}.",
        bc.Figure(figure, "Look for dots that leave the band, and on which side.", "forecast"),
        bc.Table(
            years.round(2).rename_axis("year"),
            "Means over each year's months; errors are absolute, in ppm. Neighbouring months err "
            "together, so these are few independent tests.",
        ),
    )


def yearly_mean(fit: bc.Fit, future: pd.DataFrame) -> bc.Section:
    last_year = future.tail(12)
    paths = fit.predict_draws(last_year, seed=SEED)
    means, independent = paths.mean(axis=1), np.sqrt(paths.var(axis=0).sum()) / 12
    return bc.Section(
        "The mean of a year",
        f"Draws are joint paths, so they also forecast a whole year. The mean of "
        f"{last_year.date.max():%Y} is put at {means.mean():.1f} ppm with an sd of "
        f"{means.std():.2f}, and it was {last_year.co2.mean():.1f}. Taking its months as "
        f"independent would give an sd of {independent:.2f}.",
    )


def main(reports: Path = REPORTS) -> None:
    co2 = pd.read_csv(DATA / "co2.csv", parse_dates=["date"])
    past, future = co2[: -12 * HELD_OUT_YEARS].tail(12 * FITTED_YEARS), co2[-12 * HELD_OUT_YEARS :]
    model = bc.read_model(MODELS / "co2.toml")
    fit = bc.fit(model, past, "map", seed=SEED)
    fixed = model.but(priors=hyperparameters(fit).to_dict())
    bc.compare(fixed, past.tail(RECENT_MONTHS), seed=SEED).report(
        reports / "co2_forecast",
        "Forecasting carbon dioxide at Mauna Loa",
        intro=f"The model, models/co2.toml, is fitted to {len(past)} months and forecasts the next "
        f"{HELD_OUT_YEARS} years. The verdict is for the last {RECENT_MONTHS} fitted months, with "
        "the hyperparameters fixed at their fitted values, where the posterior has a closed form.",
        sections=[
            kernel_parts(fit),
            held_out(fit, past, future),
            yearly_mean(bc.fit(fixed, past, "exact", seed=SEED), future),
        ],
        command="uv run python analyses/co2_forecast.py",
    )


if __name__ == "__main__":
    main()
