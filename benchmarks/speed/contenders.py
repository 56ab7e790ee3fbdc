"""One timed fit. Each function here runs in a process of its own, with imports done first."""

import time

import numpy as np

from benchmarks.speed.workloads import Workload, workload

PEERS = {
    "low-rank": "PyMC + nutpie, low-rank",
    "low-rank-centred": "PyMC + nutpie, low-rank, centred",
    "default": "PyMC + nutpie, default",
    "bambi": "Bambi",
    "numpyro": "NumPyro through PyMC, dense mass",
}


def fit_once(
    contender: str, name: str, seeds: list[int], scale: float, folder: str, short: bool
) -> dict:
    """Fit each seed's workload in turn, and report the last. A short run only warms the cache."""
    import arviz  # noqa: F401
    import jax.numpy  # noqa: F401  (where it is installed, SciPy imports it on first use)
    import nutpie  # noqa: F401
    import pymc

    import bayescheck.api  # noqa: F401

    if contender == "bambi":
        import bambi  # noqa: F401
    if contender == "numpyro":
        import numpyro

        numpyro.set_host_device_count(4)
        import pymc.sampling.jax  # noqa: F401
    run = _peer if contender in PEERS else _stock_fit if contender.startswith("pm.") else _ours
    for seed in seeds:
        work = workload(name, seed, scale, folder)
        result = run(contender, work, seed, short)
    return result | {"title": work.title}


def truth(name: str, seed: int, scale: float, folder: str) -> dict:
    """The exact posterior, or else a NUTS run four times as long on another seed."""
    import bayescheck as bc

    work = workload(name, seed, scale, folder)
    fit = bc.fit(work.ours(), work.table, "exact")
    if fit.verdict != "trusted":
        fit = bc.fit(work.ours(), work.table, bc.NUTS(draws=4000), seed=seed + 1000)
    assert fit.verdict == "trusted", fit.reasons
    return _moments_of_fit(fit)


def _moments_of_fit(fit) -> dict:
    summary = fit.summary()
    by_name = summary.groupby(summary.index.str.partition("[").get_level_values(0))
    return {key: {name: part[key].tolist() for name, part in by_name} for key in ("mean", "sd")}


def _moments_of_draws(draws: dict[str, np.ndarray]) -> dict:
    flat = {
        name: array.reshape(array.shape[0] * array.shape[1], -1) for name, array in draws.items()
    }
    return {
        "mean": {name: array.mean(axis=0).tolist() for name, array in flat.items()},
        "sd": {name: array.std(axis=0).tolist() for name, array in flat.items()},
    }


def _ours(method: str, work: Workload, seed: int, short: bool) -> dict:
    import bayescheck as bc

    chosen = bc.NUTS(draws=10, tune=10, target_accept=0.8) if short else method
    started = time.perf_counter()
    fit = bc.fit(work.ours(), work.table, chosen, seed=seed)
    seconds = time.perf_counter() - started
    figures = {
        "ess": fit.diagnostics.get("ess_bulk_min"),
        "divergences": fit.diagnostics.get("divergences"),
    }
    return (
        {"seconds": seconds, "ran": fit.method, "verdict": fit.verdict}
        | figures
        | _moments_of_fit(fit)
    )


def _peer(peer: str, work: Workload, seed: int, short: bool) -> dict:
    import arviz as az
    import pymc as pm

    options = {"chains": 4, "cores": 2, "random_seed": seed, "progressbar": False}
    options |= {"draws": 5, "tune": 5} if short else {"draws": 1000}
    started = time.perf_counter()
    if peer == "bambi":
        tree = work.bambi().fit(inference_method="nutpie", **options)
    else:
        options["nuts_sampler"] = "numpyro" if peer == "numpyro" else "nutpie"
        if peer != "default":
            options["nuts"] = (
                {"dense_mass": True} if peer == "numpyro" else {"adaptation": "low_rank"}
            )
        model = work.pymc(centred=peer.endswith("centred"))
        tree = pm.sample(model=model, compute_convergence_checks=False, **options)
    seconds = time.perf_counter() - started
    draws = {name: array.to_numpy() for name, array in tree.posterior.data_vars.items()}
    if peer == "bambi":
        draws["coef"] = np.stack([draws[term] for term in work.terms], axis=-1)
        renamed = {"Intercept": "intercept", "1|site_sigma": "group_sd"}
        draws = {renamed.get(name, name): array for name, array in draws.items()}
    reported = {
        "intercept",
        "coef",
        "sigma",
        "scale",
        "group_sd",
        "group",
        "amplitude",
        "lengthscale",
        "f",
    }
    draws = {name: array for name, array in draws.items() if name in reported}
    ess = min(float(np.min(az.ess(array, chain_axis=0, draw_axis=1))) for array in draws.values())
    figures = {"ess": ess, "divergences": int(tree.sample_stats["diverging"].sum())}
    return {"seconds": seconds} | figures | _moments_of_draws(draws)


def _stock_fit(contender: str, work: Workload, seed: int, short: bool) -> dict:
    import pymc as pm

    started = time.perf_counter()
    with work.pymc():
        method = contender.removeprefix("pm.")
        fitted = pm.fit(10 if short else 10_000, method, random_seed=seed, progressbar=False)
        posterior = fitted.sample(4000, random_seed=seed).posterior
    seconds = time.perf_counter() - started
    return {"seconds": seconds} | _moments_of_draws({n: a.to_numpy() for n, a in posterior.items()})
