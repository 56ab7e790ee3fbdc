"""`pymc_advi`: stock `pm.fit` on the plain model, to show what it gives today."""

from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveInt

from bayescheck.clock import check_time, interruptible
from bayescheck.core.estimate import Estimate
from bayescheck.core.verdict import Tolerances
from bayescheck.errors import Failed
from bayescheck.methods.advi import ADVI
from bayescheck.methods.approximation import AFTER_MEAN_FIELD, CANNOT_HOLD, GaussianMethod
from bayescheck.methods.elbo import distance, maximise_elbo
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.workspace import Workspace
from bayescheck.progress import progress


class PyMCADVI(GaussianMethod):
    """`pm.fit` never checks convergence, so its result is compared with the ELBO's optimum."""

    name: ClassVar[str] = "pymc_advi"
    steps: PositiveInt = 10_000

    def with_more_draws(self, times: int) -> None:
        """Its ten thousand steps are not worth repeating for the sake of the draws."""

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        density = workspace.plain
        # In this thread, pm.fit would swallow Ctrl-C and return what it had.
        stock, losses = interruptible(lambda: self._stock_fit(workspace, rng))
        guess = workspace.plain_guesses(dense=False)[0]
        optimum = maximise_elbo(density, guess.mean_field(), guess, ADVI().max_steps, rng).gaussian
        unfinished = None
        if distance(stock, optimum, guess) > Tolerances().mean:
            unfinished = f" in pm.fit's {self.steps:,} steps; use advi, which runs to the optimum"
        remedy = CANNOT_HOLD.format(AFTER_MEAN_FIELD)
        return self.estimate(
            workspace, stock, rng, remedy=remedy, unfinished=unfinished, elbo_path=-losses
        )

    def _stock_fit(self, workspace: Workspace, rng: np.random.Generator) -> tuple[Gaussian, Any]:
        import pymc as pm

        model = workspace.target.to_pymc()
        with progress("Running pm.fit", self.steps) as advance:

            def each_step(*_: object) -> None:
                check_time()
                advance()

            try:
                fit = pm.fit(
                    self.steps,
                    model=model,
                    random_seed=int(rng.integers(2**30)),
                    progressbar=False,
                    callbacks=[each_step],
                )
            except FloatingPointError:
                raise Failed("pm.fit met a NaN and stopped; use advi.") from None
        flat = np.arange(workspace.plain.dimension)
        order = np.concatenate([flat[fit.ordering[v.name][1]] for v in model.value_vars])
        mean, rho = (fit.groups[0].params_dict[key].get_value()[order] for key in ("mu", "rho"))
        return Gaussian(mean, np.logaddexp(0, rho)), np.asarray(fit.hist)
