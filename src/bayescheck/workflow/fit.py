"""`Fit`: one method's result, with everything that can be done with it."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from bayescheck import predict
from bayescheck.assess.pointwise import log_likelihood
from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import HiddenStates
from bayescheck.core.model import Model
from bayescheck.core.result import Result
from bayescheck.core.study import Study
from bayescheck.data import TableLike
from bayescheck.errors import InputError
from bayescheck.files import SAVED_FIT, destination
from bayescheck.predict import nodes
from bayescheck.predict.share import Probability
from bayescheck.workflow import storage
from bayescheck.workflow.effects import Effects
from bayescheck.workflow.outputs import StudyOutputs

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

# Enough for a line that follows dozens of seasons.
FORECAST_POINTS = 600


def load(path: str | os.PathLike[str], model: Model | None = None) -> "Fit":
    """The fit that `Fit.save` wrote. It needs neither the model file nor the table.

    A file holds no code. To predict with a family, term or kernel of your own, pass the `model`.
    """
    return storage.load(path, Fit, model)


class Fit(StudyOutputs, Result):
    def predict(
        self, new: TableLike | None = None, level: float | None = None, *, node: str | None = None
    ) -> pd.DataFrame:
        """One row for each row of `new`, in order; by default, for the training rows.

        `lower` and `upper` are for a new observation, and `mean_lower` and `mean_upper` for the
        mean function. A row that misses an input is blank, and counted in `attrs["blank_rows"]`.
        A network predicts any `node` from whichever others a row holds.
        """
        return predict.predict(nodes.about(self, node, new), new, level)

    def query(
        self,
        node: str,
        given: Mapping[str, object] | None = None,
        do: Mapping[str, object] | None = None,
        level: float | None = None,
    ) -> pd.DataFrame:
        """For a network: each label's chance, or a number's mean, with its sd and interval.

        `given` holds what was seen of other nodes, and `do` what they are set to by force.
        """
        return nodes.query(self, node, given, do, level)

    def states(self) -> pd.DataFrame:
        """For hidden states: `p[1]`, `p[2]`, ... and `most_likely`, for each row of the table.

        In an HMM the chances rest on the whole sequence, and `most_likely` is the likeliest path.
        """
        if not isinstance(self.target, HiddenStates):
            raise InputError("Only a Mixture or an HMM has hidden states.")
        return self.target.decode(self.posterior.draws)

    def predict_draws(
        self,
        new: TableLike | None = None,
        draws: int = 1000,
        *,
        seed: int | None = None,
        noise: bool = True,
    ) -> Array:
        """(draws, rows) of new observations, jointly; without `noise`, of the mean function."""
        return predict.predict_draws(self, new, draws=draws, seed=seed, noise=noise)

    def survival(
        self, new: TableLike | None, times: Sequence[float], level: float | None = None
    ) -> pd.DataFrame:
        """The chance of lasting past each time: `mean`, `lower` and `upper`, by row and time."""
        return predict.survival(self, new, times, level)

    def future_rows(self, horizon: int) -> pd.DataFrame:
        """The next values of a date or evenly spaced input, for `predict` or `predict_draws`."""
        return predict.future_rows(self.declared, horizon)

    def forecast(self, horizon: int, level: float | None = None) -> pd.DataFrame:
        """The next values of the input, each with the columns of `predict`."""
        rows = self.future_rows(horizon)
        return rows.merge(
            self.predict(rows, level),
            "left",
            left_index=True,
            right_index=True,
            suffixes=(" (input)", ""),
        )

    def suggest(
        self,
        bounds: Mapping[str, Sequence[object]] | None = None,
        *,
        goal: str = "maximise",
        by: str = "expected_improvement",
        count: int = 1,
        continuous: Sequence[str] = (),
        level: float | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The next experiments, by "expected_improvement" or "thompson", one a row.

        `bounds` gives an input its (lower, upper), one value, or labels. By default an input
        keeps to its range in the table, and stays whole if it is so there, unless `continuous`
        names it.
        """
        return predict.suggest(
            self,
            bounds,
            goal=goal,
            by=by,
            count=count,
            continuous=continuous,
            level=level,
            seed=seed,
        )

    def probability(self, statement: str, *, seed: int | None = None) -> Probability:
        """The posterior probability of, say, "coef[a] > coef[b]": a float with an `mcse`."""
        return predict.probability(self, statement, seed=seed)

    def effects(
        self,
        of: str,
        at: Sequence[object] | None = None,
        *,
        baseline: object = None,
        best: str = "highest",
        level: float | None = None,
        seed: int | None = None,
    ) -> Effects:
        """Predictions averaged over the table's rows with `of` set to each value, and compared."""
        found = predict.estimate_effects(
            self, of, at=at, baseline=baseline, best=best, level=level, seed=seed
        )
        return Effects(**vars(found))

    def plot_band(
        self,
        along: str,
        path: str | os.PathLike[str] | None = None,
        *,
        at: Mapping[str, object] | None = None,
        level: float | None = None,
        force: bool = False,
    ) -> "Figure":
        """Draw predictions along one predictor. The others are typical, unless `at` sets them."""
        from bayescheck.report.prediction_plots import plot_band

        return plot_band(predict.band(self, along, at=at, level=level), path, force=force)

    def plot_forecast(
        self,
        horizon: int,
        path: str | os.PathLike[str] | None = None,
        *,
        level: float | None = None,
        force: bool = False,
    ) -> "Figure":
        """Draw the data and the predictions through them, continued for `horizon` steps."""
        from bayescheck.report.prediction_plots import plot_band

        *_, (along, future) = self.future_rows(horizon).items()
        band = predict.band(self, along, level=level, points=FORECAST_POINTS, until=future.iloc[-1])
        return plot_band(band, path, force=force)

    def with_log_likelihood(self) -> "xr.DataTree":
        """A copy of `idata` with each row's log likelihood, as `az.loo` and `az.compare` need."""
        tree = self.idata.copy()
        tree["log_likelihood"] = log_likelihood(self)
        return tree

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one netCDF file, which `bayescheck.load` and ArviZ both open.

        It holds the training rows. Without `force`, it replaces only an earlier saved fit.
        """
        storage.save(self, destination(path, SAVED_FIT, force=force))

    def _study(self) -> Study:
        return Study.of(self)
