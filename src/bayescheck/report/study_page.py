"""The report of a comparison or a fit, in reading order."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pandas as pd

from bayescheck.assess import model_checks
from bayescheck.assess.replicates import posterior_replicates, prior_replicates
from bayescheck.core.capabilities import Predicting
from bayescheck.core.result import Result
from bayescheck.core.study import Study
from bayescheck.report import check_plots, selection, terminal
from bayescheck.report.approximation_plots import DIVERGENCES, WEIGHTS, elbo_paths, figures_table
from bayescheck.report.band_plots import prediction_bands
from bayescheck.report.chain_plots import chain_blocks
from bayescheck.report.colours import colours_of
from bayescheck.report.curve_plots import curves_figure
from bayescheck.report.error_plots import errors_at_a_glance
from bayescheck.report.graph import Graph
from bayescheck.report.graph_plot import MOST_NODES
from bayescheck.report.group_plots import caterpillars, variance_shares
from bayescheck.report.outcome_plots import outcome_checks
from bayescheck.report.page import Block, Bullets, Code, Figure, Page, Section, Table, as_blocks
from bayescheck.report.posterior_plots import closest_pair, overlay
from bayescheck.report.provenance import provenance

MOST_PARAMETERS, MOST_PRIORS, MOST_FACTORS = 20, 16, 40
COMPACT_PANELS = 3
REPLICATES, PRIOR_REPLICATES, REPLICATED_ROWS, PRIOR_ROWS = 200, 100, 1_000, 200
OMITTED = "could not be made"


def study_page(
    study: Study, title: str | None, intro: object, sections: object, command: str | Code
) -> Page:
    description = study.target.description
    facts = [] if title is None else [description.title]
    facts += [f"{description.rows.used:,} rows"] if description.rows else []
    count = len(study.target.layout.labels)
    facts += ["1 parameter" if count == 1 else f"{count:,} parameters", f"seed {study.seed}"]
    parts = (
        *as_blocks(intro),
        Section(
            "Verdict", _verdict(study), _attempt("figure of errors", errors_at_a_glance, study)
        ),
        Section("Notes", Bullets(study.notes) if study.notes else None),
        *as_blocks(sections),
        Section("Model", _model(study)),
        Section("Posterior", _posterior(study)),
        Section("Diagnostics", _diagnostics(study)),
        Section("Model checks", _checks(study)),
        provenance(study.seed, command),
    )
    filled = [part for part in parts if not isinstance(part, Section) or part.blocks]
    return Page(title or description.title, study.answer, filled, " · ".join(facts))


def study_section(study: Study, title: str, *blocks: object) -> Section:
    """A study in brief, for another's page."""
    return Section(
        title,
        as_blocks(blocks),
        Code(study.target.description.title),
        study.answer,
        _verdict(study),
        _attempt("figure of posteriors", overlay, study, COMPACT_PANELS),
        Bullets(study.notes) if study.notes else None,
    )


def _attempt(what: str, make: Callable[..., object], *arguments: object) -> tuple[Block, ...]:
    """One part that fails must not lose the report of a long run, so it says so in its place."""
    try:
        with np.errstate(all="ignore"):
            return as_blocks(make(*arguments))
    except Exception as error:
        detail = f"{type(error).__name__}: {error}".partition("\n")[0]
        return (f"The {what} {OMITTED} ({detail}).",)


def _verdict(study: Study) -> Iterator[Block]:
    rows = []
    for label, result in study.results.items():
        error, ratio = ("reference", "") if label == study.reference else terminal.accuracy(result)
        rows.append(
            {
                "method": label,
                "verdict": str(result.verdict),
                "time": f"{result.seconds:.2f} s",
                "worst mean error": error,
                "sd ratio": ratio,
                "diagnostics": terminal.evidence(result),
            }
        )
    frame = pd.DataFrame(rows)
    caption = "With no reference, each result rests on its own diagnostics."
    if not any(frame["sd ratio"]):
        frame = frame.drop(columns=["worst mean error", "sd ratio"])
        caption = "" if study.reference else caption
    else:
        basis = "sampled, and passed its own checks" if study.basis == "sampled" else study.basis
        caption = f"Errors are against {study.reference} ({basis}), in its posterior sds."
    if study.setup_seconds > terminal.NOTABLE_SECONDS:
        caption += f" Times leave out {study.setup_seconds:.1f} s of importing and compiling."
    caption += " The verdict is on the computation, not on whether the model suits the data."
    yield Table(frame, caption.strip(), colours=colours_of(study.results))
    reasons = [f"{label}: {why}" for label, r in study.results.items() for why in r.reasons]
    if reasons:
        yield Bullets(reasons)


def _model(study: Study) -> Iterator[Block]:
    description = study.target.description
    graph = Graph(description.graph)
    if isinstance(study.target, Predicting):
        family = study.target.family
        yield (
            f"The outcome, {study.target.outcome_name}, follows the {family.name} family. The "
            "joint density factorises as"
        )
    else:
        yield "The joint density factorises as"
    factors = list(islice(graph.factors(), MOST_FACTORS + 1))
    yield Code(" ".join(factors[:MOST_FACTORS]) + (" …" if len(factors) > MOST_FACTORS else ""))
    priors = list(description.priors.items())
    caption = "The priors in force."
    if description.default_priors:
        caption += " A default is weakly informative, and scaled to the table."
    if len(priors) > MOST_PRIORS:
        caption += f" Shown are {MOST_PRIORS} of {len(priors):,}; summary.json has them all."
        priors = [*priors[: MOST_PRIORS - 4], *priors[-4:]]
    frame = pd.DataFrame(priors, columns=["quantity", "prior"])
    frame["source"] = [
        "default" if k in description.default_priors else "stated" for k, _ in priors
    ]
    yield Table(frame, caption)
    yield from _attempt("model's graph", _graph_figure, graph)


def _graph_figure(graph: Graph) -> Figure:
    looks = {
        "parameter": "white ovals are unknown",
        "observed": "dark ovals are observed",
        "input": "grey boxes are given",
        "deterministic": "dashed boxes are computed",
    }
    roles = {node.role for node in graph.nodes}
    caption = (
        "The model's graph. Arrows lead to each variable from those that its distribution depends "
        f"on; {', '.join(look for role, look in looks.items() if role in roles)}."
    )
    if len(graph.nodes) > MOST_NODES:
        caption += f" Shown are the {MOST_NODES} of {len(graph.nodes):,} nearest to the data."
    return Figure(graph.plot(), caption, "graph")


def _posterior(study: Study) -> Iterator[Block]:
    if study.best is not None:
        yield _parameter_table(study, study.best)
        yield from _attempt("figure of curves", curves_figure, study.best)
        yield from _attempt("shares of variance", variance_shares, study.best)
        yield from _attempt("figure of group effects", caterpillars, study.best)
        yield from _attempt("figure of posteriors", overlay, study)
        yield from _attempt("figure of the most correlated pair", closest_pair, study)


def _parameter_table(study: Study, best: Result) -> Table:
    summary = best.summary()
    shown = summary.iloc[study.target.layout.printed_columns(MOST_PARAMETERS)]
    is_point = "mean" not in shown
    spreads = [None] * len(shown) if is_point else (shown["upper"] - shown["lower"]) / 4
    tail = 50 * (1 - study.level)
    headings = {"mean": "mean", "sd": "sd", "lower": f"{tail:g}%", "upper": f"{100 - tail:g}%"}
    frame = pd.DataFrame({"parameter": shown.index})
    for column, heading in ({"mode": "mode"} if is_point else headings).items():
        frame[heading] = list(map(terminal.number, shown[column], spreads))
    caption = f"The {'mode' if is_point else 'posterior'} by {best.method}"
    caption += (
        "." if best.verdict in ("trusted", "point") else f", whose verdict is {best.verdict}."
    )
    if len(shown) < len(summary):
        caption += f" Shown are {len(shown)} of {len(summary):,} parameters."
    if baselines := study.target.description.baseline_sentence:
        caption += f" {baselines}"
    return Table(frame, f"{caption} Every method's figures are in summary.json.")


def _diagnostics(study: Study) -> Iterator[Block]:
    results, colours = selection.with_estimates(study), colours_of(study.results)
    for label, result in results.items():
        if result.posterior.kind == "chain":
            blocks = _attempt("chains' plots", chain_blocks, label, result, colours[label])
            yield Section(f"Chains of {label}", blocks)
    if weights := figures_table(study, WEIGHTS, "weight_ess"):
        yield Section("Approximations", weights, _attempt("ELBO's path", elbo_paths, study))
    if divergences := figures_table(study, DIVERGENCES, *DIVERGENCES):
        yield Section("Divergence from the reference", divergences)


def _checks(study: Study) -> Iterator[Block]:
    best = study.best
    if best is None:
        return
    if not isinstance(study.target, Predicting):
        yield (
            "Model checks need a declared model. For your own PyMC model, pass a fit's idata to "
            "pm.sample_posterior_predictive, and its result to ArviZ."
        )
        return
    if not model_checks.can_be_checked(best):
        yield "No result is sound enough to check the model with."
        return
    yield f"Whether the model suits the data, judged by the result of {best.method}."
    yield from _attempt("predictive checks", _predictive_checks, best)
    if len(best.posterior.draws) >= model_checks.LEAST_DRAWS:
        yield from _attempt("calibration check", check_plots.calibration, best)
        yield from _attempt("figure of prior sensitivity", check_plots.prior_sensitivity, best)
    yield from _attempt("figure of predictions", prediction_bands, best)


def _predictive_checks(result: Result) -> Iterator[Block]:
    target, prior = result.declared, None
    posterior = posterior_replicates(result, REPLICATES, REPLICATED_ROWS)
    if target.description.proper:
        prior = prior_replicates(target, result.seed, PRIOR_REPLICATES, PRIOR_ROWS)
    yield check_plots.predictive_checks(target, prior, posterior)
    yield from outcome_checks(result, posterior)
