"""A regression in words: its priors in force, and its graph."""

import numpy as np

from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.ties import RELATIVE_SCALE
from bayescheck.builders.response import FormulaModel
from bayescheck.core.priors import Parameter
from bayescheck.core.target import Description, Node
from bayescheck.data import RowCount

TIE_PARENTS = {
    None: (),
    "sigma": ("sigma",),
    "variance": ("sigma",),
    "scale": ("scale",),
    "horseshoe": ("scale", "slab", "local_scale"),
}


def column_keys(linear: Linear) -> list[str]:
    """The key under which each column's prior is shown: `coef` where all share one."""
    prior, labels = linear.prior, linear.design.labels
    alike = len(set(zip(prior.columns[1:], prior.tied[1:], strict=True))) == 1 and len(labels) > 1
    alike &= not prior.shear
    standardised = prior.tie in ("scale", "horseshoe")
    return [
        "intercept",
        *(
            "coef" if alike or (standardised and tied) else f"coef[{label}]"
            for label, tied in zip(labels, prior.tied[1:], strict=True)
        ),
    ]


def scalar_key(scalar: Parameter) -> str:
    return "scale" if scalar.name == RELATIVE_SCALE else scalar.stated_name


def description(model: FormulaModel, linear: Linear, rows: RowCount) -> Description:
    prior, design, response = linear.prior, linear.design, linear.response
    priors, defaults = {}, set()
    for column, key in enumerate(column_keys(linear)):
        if column == 0 and not design.has_intercept:
            continue
        priors[key] = _column_text(linear, column)
        stating = [key] if column == 0 else [key, "coef", f"coef[{design.term_of[column - 1]}]"]
        if not model.priors.keys() & set(stating) and getattr(model, "penalty", None) is None:
            defaults.add(key)
    for scalar in prior.scalars:
        text = str(scalar.prior)
        priors[scalar_key(scalar)] = (
            f"{text[:-1]} × sigma)" if scalar.name == RELATIVE_SCALE else text
        )
    defaults |= set(map(scalar_key, prior.scalars)) - model.priors.keys()
    kind = "regression" if model.kind == "regression" else f"{model.kind} regression"
    return Description(
        title=f"{response.family.name.replace('_', ' ').capitalize()} {kind}: {model.formula}",
        priors=priors,
        graph=_graph(linear),
        rows=rows,
        notes=response.notes,
        default_priors=frozenset(defaults),
        proper=not any(p.is_flat for p in (*prior.columns, *(s.prior for s in prior.scalars))),
        facts=response.facts,
        baselines=design.coding.baselines,
    )


def _column_text(linear: Linear, column: int) -> str:
    prior = linear.prior
    own = prior.columns[column]
    if prior.tied[column] and prior.tie == "horseshoe":
        return "regularised horseshoe(scale, slab), per sd of each column"
    if prior.tied[column] and prior.tie == "scale":
        return f"{own.name}(mu=0, {own.row.width}=scale), per sd of each column"
    text = str(own)
    if prior.tied[column] and prior.tie is not None:
        text = f"{text[:-1]} × {'sigma^2' if prior.tie == 'variance' else 'sigma'})"
    if column == 0 and any(prior.centre) and not own.is_flat:
        return f"{text}, at the predictors' means"
    is_averaged = column > 0 and np.diff(prior.to_weights.indptr[column : column + 2]) > 1
    return f"{text}, with the higher terms centred" if is_averaged else text


def _graph(linear: Linear) -> tuple[Node, ...]:
    prior, design = linear.prior, linear.design
    present = linear.layout.slices
    noise = tuple(scalar.name for scalar in prior.free_scalars if scalar.name == "sigma")
    nodes = [
        Node("scale", noise) if scalar.name == RELATIVE_SCALE else Node(scalar.name)
        for scalar in prior.free_scalars
    ]
    if prior.tie == "horseshoe":
        nodes.append(Node("local_scale"))
    free = {node.name for node in nodes}
    ties = TIE_PARENTS[prior.tie]
    linear_part = [
        Node(name, tuple(tie for tie in ties if tie in free and tied))
        for name, tied in (("intercept", prior.tied[0]), ("coef", any(prior.tied[1:])))
        if name in present
    ]
    linear_part += [
        Node(sd.replace("_sd", "", 1), (sd,) if sd in free else ()) for sd in linear.group_sds
    ]
    if design.input_columns:
        linear_part.append(Node("X", role="input"))
    auxiliary = [name for name in linear.response.family.parameter_names if name in free]
    parents = (*(node.name for node in linear_part), *auxiliary)
    taken = {node.name for node in (*nodes, *linear_part)}
    outcome = design.outcome_name
    if outcome in taken:
        outcome += " (outcome)"
    return (*nodes, *linear_part, Node(outcome, parents, "observed"))
