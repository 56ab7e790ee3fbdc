"""What a PyMC user would write for kidiq: python plain_script.py TABLE [FOLDER FOR PLOTS]."""

import sys
from pathlib import Path

import arviz as az
import pandas as pd
import pymc as pm


def main(table: str, folder: str | None = None) -> None:
    data = pd.read_csv(table)
    design = data[["mom_hs", "mom_iq"]].assign(both=data.mom_hs * data.mom_iq).to_numpy()
    with pm.Model():
        mean = pm.Flat("intercept") + design @ pm.Flat("coef", shape=3)
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=data.kid_score)
        nuts = pm.sample(chains=4, cores=2, progressbar=False)
        print(az.summary(nuts))
        if folder is None:
            return
        fits = {"nuts": nuts}
        for method in "advi", "fullrank_advi":
            fits[method] = pm.fit(method=method, progressbar=False).sample(4000)
        pm.sample_posterior_predictive(nuts, extend_inferencedata=True, progressbar=False)
        pm.compute_log_likelihood(nuts, progressbar=False)
    plots = {
        "posteriors": az.plot_dist(fits),
        "pair": az.plot_pair(nuts, var_names=["intercept", "sigma"]),
        "trace": az.plot_trace(nuts),
        "rank": az.plot_rank(nuts),
        "energy": az.plot_energy(nuts),
        "predictive": az.plot_ppc_dist(nuts),
        "calibration": az.plot_loo_pit(nuts),
    }
    for name, plot in plots.items():
        plot.savefig(Path(folder) / f"{name}.png")
    for name, tree in fits.items():
        tree.posterior.to_netcdf(Path(folder) / f"{name}.nc")


if __name__ == "__main__":
    main(*sys.argv[1:])
