"""What the ridge and lasso analyses share: the table, and the picture of a path."""

import pandas as pd
from matplotlib.figure import Figure
from paths import DATA

import bayescheck as bc

FORMULA = "progression ~ ."
COLOURS = ["#332288", "#44AA99", "#CC6677", "#8C510A", "#AA4499"]


def standardised() -> pd.DataFrame:
    """The table with each predictor at mean 0 and sd 1, so that one penalty suits them all."""
    table = pd.read_csv(DATA / "diabetes.csv")
    return ((table - table.mean()) / table.std(ddof=0)).assign(progression=table["progression"])


def coefficients(frame: pd.DataFrame, axis: str = "index") -> pd.DataFrame:
    """The rows, or columns, named coef[term], labelled by their term alone."""
    chosen = frame.filter(like="coef[", axis=axis)
    return chosen.rename(lambda label: label.removeprefix("coef[").removesuffix("]"), axis=axis)


def plot_path(modes: pd.DataFrame, learned: tuple[float, float]) -> Figure:
    """Each coefficient against the penalty, with a band for the penalty that was learned."""
    with bc.subplots(height=3.8) as (figure, axes):
        axes.set_prop_cycle(color=2 * COLOURS, linestyle=5 * ["-"] + 5 * ["--"])
        axes.axhline(0, color="0.8", linewidth=0.8)
        axes.plot(modes, label=modes.columns)
        axes.axvspan(*learned, color="0.92", zorder=0, label="learned λ")
        axes.set(xscale="log", xlabel="penalty λ", ylabel="mode, per sd of its column")
        figure.legend(loc="outside right center")
    return figure
