"""The benchmark's records as Markdown tables."""

import pandas as pd

WRONG_MEAN, WRONG_SD = 0.3, 0.25
CLOSE_MEAN, CLOSE_SD = 0.05, 0.05
APPROXIMATIONS = ("advi", "fullrank_advi", "laplace", "pymc_advi")


def scored(records: list[dict]) -> pd.DataFrame:
    """Each record with whether its fit is wrong, close, trusted and untrusted."""
    frame = pd.DataFrame(records)
    return frame.assign(
        graded=frame["mean_error"].notna(),
        wrong=(frame["mean_error"] > WRONG_MEAN) | (frame["sd_error"] > WRONG_SD),
        close=(frame["mean_error"] <= CLOSE_MEAN) & (frame["sd_error"] <= CLOSE_SD),
        trusted=frame["verdict"] == "trusted",
        untrusted=frame["verdict"] == "untrusted",
    )


def markdown(records: list[dict]) -> str:
    fits = scored(records)
    cases, reachable = fits.drop_duplicates(["kind", "seed"]), fits[fits["reachable"]]
    truths = "; ".join(f"{truth}, {n}" for truth, n in cases["truth"].value_counts().items())
    parts = [
        f"{len(cases)} posteriors of {cases['kind'].nunique()} kinds. Their truths: {truths}.",
        _table(_rates(reachable[reachable["graded"]])),
        _auto(reachable),
        _misses(reachable),
        _unreachable(fits[~fits["reachable"] & fits["graded"]]),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _rates(fits: pd.DataFrame) -> list[dict]:
    rows = [_row(f"`{method}`", own) for method, own in fits.groupby("method", sort=False)]
    rows.append(_row("**All of these**", fits))
    stock = fits[fits["method"] == "pymc_advi"]
    rows.append(_row("Stock `pm.fit`, taken as it is", stock.assign(trusted=True, untrusted=False)))
    gaussians = fits[fits["method"].isin(APPROXIMATIONS)]
    low = gaussians["pareto_k"].fillna(0) < 0.7
    rows.append(_row("The four approximations, by their verdicts", gaussians))
    rows.append(
        _row("The same, by Pareto k < 0.7 alone", gaussians.assign(trusted=low, untrusted=~low))
    )
    return rows


def _row(name: str, fits: pd.DataFrame) -> dict:
    wrong, close = fits[fits["wrong"]], fits[fits["close"]]
    return {
        "Method": name,
        "Fits": len(fits),
        "Trusted": fits["trusted"].sum(),
        "Wrong": len(wrong),
        "Wrong but trusted": wrong["trusted"].sum(),
        "Close": len(close),
        "Close but untrusted": close["untrusted"].sum(),
    }


def _auto(fits: pd.DataFrame) -> str:
    sentences = []
    for declared, own in fits[fits["method"] == "auto"].groupby("declared"):
        right = own["trusted"] & own["graded"] & ~own["wrong"]
        chosen = ", ".join(f"`{ran}` {n}" for ran, n in own["ran"].value_counts().items())
        others = ", ".join(
            f"`{kind}` {n}" for kind, n in own["kind"][~right].value_counts().items()
        )
        sentences.append(
            f"On {'declared' if declared else 'PyMC'} models `auto` ended trusted and right on "
            f"{right.sum()} of {len(own)} posteriors ({right.mean():.1%}). It chose {chosen}."
            + f" The others, by kind: {others}."
            * bool(others)
        )
    return "\n\n".join(reversed(sentences))


def _misses(fits: pd.DataFrame) -> str:
    rows = [
        {
            "Wrong but trusted": f"`{fit.kind}`, seed {fit.seed}",
            "Method": f"`{fit.method}`",
            "Mean's error": f"{fit.mean_error:.2f} sd",
            "Sd's error": f"{fit.sd_error:.0%} in {fit.worst_sd}",
            "Its kurtosis": f"{fit.worst_sd_kurtosis:,.0f}",
        }
        for fit in fits[fits["wrong"] & fits["trusted"]].itertuples()
    ]
    return _table(rows) if rows else ""


def _unreachable(fits: pd.DataFrame) -> str:
    if fits.empty:
        return ""
    return (
        f"Counted apart are the {fits['seed'].nunique()} posteriors with a mode that no search "
        f"from the prior reaches: of their {len(fits)} fits, "
        f"{(fits['wrong'] & fits['trusted']).sum()} are wrong but trusted."
    )


def _table(rows: list[dict]) -> str:
    lines = [rows[0], ["---", *["--:"] * (len(rows[0]) - 1)], *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
