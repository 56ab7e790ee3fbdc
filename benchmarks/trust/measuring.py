"""Fitting one case by each method, and measuring how far each result is from the truth."""

import json
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from zlib import crc32

import numpy as np
import pymc as pm

import bayescheck as bc
from bayescheck.checks.reference import HEAVY_KURTOSIS
from bayescheck.core.arrays import Array, Json
from bayescheck.core.layout import Layout
from bayescheck.core.target import Target
from bayescheck.cores import single_threaded_blas
from bayescheck.methods.quantities import LEAST_DISCRETE_SD
from bayescheck.progress import without_progress
from bayescheck.workflow.choosing import choose
from bayescheck.workflow.run import Run, Settings
from bayescheck.workflow.targets import make_target
from benchmarks.trust import gallery, normal_cases, other_cases, pymc_cases
from benchmarks.trust.case import WEIGHTS, Case, Rng
from benchmarks.trust.truths import NoTruth, affordable_draws

KINDS = {
    kind.__name__: kind
    for kind in (*normal_cases.KINDS, *other_cases.KINDS, *pymc_cases.KINDS, *gallery.KINDS)
}
DIRECTIONS = ("the narrowest direction", "the widest direction")
LONG_RUNS = [bc.NUTS(draws=5000, tune=1000, target_accept=rate) for rate in (0.95, 0.995)]


@dataclass(frozen=True)
class Standard:
    """The true centre and spread of each parameter, principal direction and prediction."""

    directions: Array
    centre: Array
    spread: Array
    kurtosis: Array
    by_quantiles: Array
    """Where the median and half the central 68% interval stand in for the mean and the sd."""
    has_probes: bool
    graded: Array


class SharedRun(Run):
    """`bc.fit` for several methods, with what they have in common computed once."""

    def __init__(self, target: Target, settings: Settings) -> None:
        super().__init__(target, settings)
        self.attempt = cache(self.attempt)

    def fit(self, method: str) -> bc.Fit:
        attempt = self.attempt(choose(method, self.target))
        if attempt.sample and self.target.fidelity(attempt.sample.estimate.draws) != "trusted":
            return bc.fit(self.target, method=method, seed=self.settings.seed)
        return self.to_fit(self.judged(attempt, None), noted=False)


def run_kind(
    kind: str, work: Sequence[tuple[int, Sequence[str]]], out: Path, truths: Path | None
) -> None:
    """Append a record for each seed and each of its methods, as soon as it is known."""
    for seed, methods in work:
        print(f"{kind}, seed {seed}", file=sys.stderr, flush=True)
        for record in measure(kind, seed, methods, truths):
            with out.open("a") as file:
                file.write(f"{json.dumps(record)}\n")


def measure(
    kind: str, seed: int, methods: Sequence[str], truths: Path | None = None
) -> Iterator[Json]:
    """One record for each method. `truths` is a folder in which to keep the truth for next time."""
    rng = np.random.default_rng([seed, crc32(kind.encode())])
    case = KINDS[kind](rng)
    target = make_target(case.model, case.data, case.var_names)
    about = {"kind": kind, "seed": seed, "reachable": case.is_reachable}
    about |= {"declared": not isinstance(case.model, pm.Model)}
    about |= {"truth": "long run" if case.truth is None else "independent"}
    with single_threaded_blas(), without_progress():
        started = time.process_time()
        try:
            standard = _kept(case, target, rng, truths and truths / f"{kind}-{seed}.npz")
        except NoTruth as reason:
            standard, about["truth"] = None, f"none: {reason}"
        about["truth_cpu_seconds"] = time.process_time() - started
        run = SharedRun(target, Settings.of(seed))
        for method in methods:
            started = time.process_time()
            fit = run.fit(method)
            record = about | {"method": method, "ran": fit.method, "verdict": str(fit.verdict)}
            record |= {"reasons": fit.reasons, "cpu_seconds": time.process_time() - started}
            if fit.estimate is not None and standard is not None:
                record |= _errors(fit, standard, case) | {
                    "pareto_k": fit.diagnostics.get("pareto_k")
                }
            yield record


def _kept(case: Case, target: Target, rng: Rng, path: Path | None) -> Standard:
    if path is not None and path.exists():
        return Standard(**np.load(path))
    standard = _standard(case, target, rng)
    if path is not None:
        np.savez(path, **asdict(standard))
    return standard


def _standard(case: Case, target: Target, rng: Rng) -> Standard:
    layout, weights = target.layout, None
    if case.truth is None:
        values = _long_run(target, rng).posterior.draws
    else:
        drawn = case.truth(rng)
        values = np.column_stack([drawn[v.name] for v in layout.variables if v.reported])
        weights = drawn.get(WEIGHTS)
    reported = values[:, : len(layout.labels)]
    sd = np.sqrt(_moment(reported.T, 2, weights))
    directions = np.empty((len(sd), 0))
    if case.has_moments and len(columns := layout.continuous_columns) > 1:
        standard = reported[:, columns] / sd[columns]
        variances, vectors = np.linalg.eigh(np.cov(standard.T, aweights=weights))
        # A simplex or a Deterministic has directions in which nothing varies.
        directions = np.zeros((len(sd), 2))
        directions[columns] = vectors[:, variances > 1e-9][:, [0, -1]] / sd[columns, None]
    # A GP's predictions at its rows are among its parameters already.
    has_probes = "f" not in layout.slices
    quantities = _quantities(case, target, values, directions, has_probes)
    with warnings.catch_warnings(action="ignore"):
        # A constant, such as the sum of a simplex, has no kurtosis and is not graded.
        draws = np.array(list(quantities.values()))
        kurtosis = _moment(draws, 4, weights) / _moment(draws, 2, weights) ** 2
    # No sd is shown for a direction, and the product grades a heavy-tailed one by quantiles.
    by_quantiles = np.isin(list(quantities), DIRECTIONS) & (kurtosis > HEAVY_KURTOSIS)
    by_quantiles |= not case.has_moments
    centre, spread = _centre_and_spread(quantities, by_quantiles, weights)
    graded = spread > 1e-9 * np.abs(centre) + 1e-12
    is_discrete = [np.array_equal(draws, draws.round()) for draws in quantities.values()]
    graded &= ~np.array(is_discrete) | (spread > LEAST_DISCRETE_SD)
    return Standard(directions, centre, spread, kurtosis, by_quantiles, has_probes, graded)


def _long_run(target: Target, rng: Rng) -> bc.Fit:
    for method in LONG_RUNS:
        fit = bc.fit(target, method=method, seed=int(rng.integers(2**20, 2**31)))
        if fit.verdict == "trusted":
            return fit
    raise NoTruth("the long run did not pass its checks")


def _quantities(
    case: Case, target: Target, values: Array, directions: Array, has_probes: bool
) -> dict[str, Array]:
    reported = values[:, : len(directions)]
    along = zip(DIRECTIONS, (reported @ directions).T, strict=False)
    named = dict(zip(target.layout.labels, reported.T, strict=True)) | dict(along)
    shown = Layout(tuple(v for v in target.layout.variables if v.reported))
    for name, draws in case.invariants(shown.unpack(reported)).items():
        named |= {f"{name}[{at}]": column for at, column in enumerate(draws.T)}
    return named | (target.probes(values) if has_probes else {})


def _moment(draws: Array, power: int, weights: Array | None) -> Array:
    """Of each row, about its mean."""
    centred = draws - np.average(draws, 1, weights, keepdims=True)
    return np.average(centred**power, 1, weights)


def _centre_and_spread(
    quantities: dict[str, Array], by_quantiles: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    draws = np.array(list(quantities.values()))
    centre, spread = np.average(draws, 1, weights), np.sqrt(_moment(draws, 2, weights))
    for at in np.flatnonzero(by_quantiles):
        low, centre[at], high = np.quantile(
            draws[at], [0.158655, 0.5, 0.841345], weights=weights, method="inverted_cdf"
        )
        spread[at] = (high - low) / 2
    return centre, spread


def _errors(fit: bc.Fit, standard: Standard, case: Case) -> Json:
    values = fit.posterior.draws
    if fit.posterior.exact is not None and standard.has_probes:
        # Its predictions are analytic, so the noise of a few thousand draws is not its error.
        count = affordable_draws(max(values.shape[1] - 1, 2))
        values = fit.posterior.exact.draws(count, np.random.default_rng(fit.seed))
    quantities = _quantities(case, fit.target, values, standard.directions, standard.has_probes)
    centre, spread = _centre_and_spread(quantities, standard.by_quantiles)
    if case.has_moments:
        # The figures that the user reads, which for `exact` are not those of its draws.
        summary = fit.summary()
        centre[: len(summary)], spread[: len(summary)] = summary["mean"], summary["sd"]
    unit = np.where(standard.graded, standard.spread, np.inf)
    errors = {
        "mean": np.abs(centre - standard.centre) / unit,
        "sd": np.abs(spread - standard.spread) / unit,
    }
    record = {}
    for figure, sizes in errors.items():
        at = int(np.argmax(sizes := np.nan_to_num(sizes, nan=1e9, posinf=1e9)))
        record |= {f"{figure}_error": float(sizes[at]), f"worst_{figure}": list(quantities)[at]}
    return record | {"worst_sd_kurtosis": float(standard.kurtosis[np.argmax(errors["sd"])])}
