"""The log evidence, log p(y | model): exact, from the method that ran, or by bridge sampling."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from bayescheck.core.arrays import Array, Json
from bayescheck.core.result import Result
from bayescheck.errors import Unavailable
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.symmetry import Symmetries
from bayescheck.methods.workspace import Workspace

# A larger error means so little overlap that the error itself cannot be believed.
LARGEST_ERROR = 0.3
DRAWS_A_DIMENSION = 4


@dataclass(frozen=True)
class Evidence:
    log: float
    se: float
    basis: str

    @property
    def figures(self) -> Json:
        return {"log_evidence": self.log, "log_evidence_se": self.se, "evidence_basis": self.basis}


def evidence(result: Result, workspace: Workspace) -> Evidence:
    """Raises `Unavailable` with a clause that says why there is none."""
    estimate = result.posterior
    if not result.target.description.proper:
        raise Unavailable("a prior is improper")
    if estimate.exact is not None and estimate.exact.log_evidence is not None:
        return Evidence(estimate.exact.log_evidence, 0.0, estimate.exact.basis)
    if result.verdict not in ("trusted", "caution"):
        raise Unavailable("the fit that it would come from is not trusted")
    log, se = (estimate.diagnostics.get(key) for key in ("log_evidence", "log_evidence_se"))
    if log is not None and se is not None:
        found = Evidence(
            log, se, "tempering" if estimate.kind == "chain" else "importance sampling"
        )
    elif estimate.points is not None:
        # Folded chains stand for one copy of a symmetric posterior.
        symmetries = Symmetries() if estimate.folded is None else workspace.terrain.symmetries
        found = bridge(
            symmetries.restrict(workspace.fast), estimate.points, workspace.rng("bridge")
        )
        found = replace(found, log=found.log + symmetries.log_copies)
    elif result.method == "nuts":
        raise Unavailable("bridge sampling needs a fresh fit with a few hundred parameters at most")
    else:
        raise Unavailable(f"{result.method} gives no estimate of it")
    if not found.se < LARGEST_ERROR:
        raise Unavailable(f"{found.basis} is too noisy here")
    return found


def bridge(evaluate: Evaluate, points: Array, rng: np.random.Generator) -> Evidence:
    """Meng and Wong's optimal bridge, from chains (chains, draws, dimension) to a Gaussian q.

    With as many draws of q as of the posterior and r = p / (Z q), Z solves
    E_q[r / (1 + r)] = E_p[1 / (1 + r)]. The error is Frühwirth-Schnatter's (2004).
    """
    from arviz_stats.base import array_stats

    chains, draws, size = points.shape
    # Draws that shaped q would look too much like it, so each half has one job.
    shaping, bridging = (half.reshape(-1, size) for half in np.split(points, [draws // 2], axis=1))
    can_be_dense = len(shaping) > DRAWS_A_DIMENSION * size
    gaussian = max(
        (Gaussian.of(shaping, dense=dense) for dense in {False, can_be_dense}),
        key=lambda q: q.log_density_at(q.pull(bridging)).mean(),
    )
    z = rng.standard_normal(bridging.shape)
    at_gaussian = evaluate(gaussian.push(z))[0] - gaussian.log_density_at(z)
    at_posterior = evaluate(bridging)[0] - gaussian.log_density_at(gaussian.pull(bridging))

    def sides(log_evidence: float) -> tuple[Array, Array]:
        return special.expit(at_gaussian - log_evidence), special.expit(log_evidence - at_posterior)

    def imbalance(log_evidence: float) -> float:
        own, chained = sides(log_evidence)
        return float(own.mean() - chained.mean())

    ratios = np.concatenate([at_gaussian, at_posterior])
    ratios = ratios[np.isfinite(ratios)]
    log_evidence = optimize.brentq(imbalance, ratios.min() - 50, ratios.max() + 50)
    own, chained = sides(log_evidence)
    with np.errstate(all="ignore"):
        ess = float(array_stats.ess(chained.reshape(chains, -1), method="mean"))
        variance = (
            own.var() / own.mean() ** 2 / len(own) + chained.var() / chained.mean() ** 2 / ess
        )
    return Evidence(float(log_evidence), float(np.sqrt(variance)), "bridge sampling")
