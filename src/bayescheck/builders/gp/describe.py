"""A GP in words: its priors in force, its graph, and the approximation in use."""

from typing import Any

from bayescheck.builders.gp.approximation import TRUSTED_RATIO, UNTRUSTED_RATIO
from bayescheck.builders.gp.marginal import Marginal
from bayescheck.builders.gp.process import Process
from bayescheck.builders.response import Response
from bayescheck.core.target import Description, Node
from bayescheck.core.verdict import Verdict
from bayescheck.data import RowCount


def description(
    model: Any, marginal: Marginal, response: Response, rows: RowCount, shown: int
) -> Description:
    process, basis, kernel = marginal.process, marginal.basis, marginal.process.kernel
    notes, facts = list(response.notes), dict[str, object](response.facts)
    facts["approximation"] = None
    if basis.envelope is not None:
        facts["approximation"] = {"kind": "inducing points", "size": basis.size}
        notes.append(
            f"f is approximated from {basis.size:,} inducing points among the "
            f"{len(basis.points):,} distinct inputs, and each verdict covers the error of that."
        )
    if shown < rows.used:
        notes.append(f"f is reported at {shown} evenly spaced rows; predict gives the others.")
    if kernel.linear and any(kernel.origin):
        notes.append("The linear kernel measures each input from its mean.")
    if kernel.linear and set(kernel.units) != {1.0}:
        notes.append("The linear kernel measures each input in its own spread.")
    family = response.family.name.replace("_", " ").capitalize()
    return Description(
        title=f"{family} Gaussian process: {model.formula}, kernel {model.kernel}",
        priors={scalar.stated_name: str(scalar.prior) for scalar in process.scalars},
        graph=_graph(process, response.name),
        rows=rows,
        notes=tuple(notes),
        default_priors=frozenset(process.defaults),
        proper=not any(scalar.prior.is_flat for scalar in process.scalars),
        facts=facts,
    )


def fidelity(ratio: float, size: int) -> Verdict:
    if ratio <= TRUSTED_RATIO:
        return Verdict("trusted")
    return Verdict(
        "caution" if ratio <= UNTRUSTED_RATIO else "untrusted",
        f"At the fitted length scales, the {size:,} inducing points miss a variance of up to "
        f"{ratio:.0%} of f's posterior variance, where {TRUSTED_RATIO:.0%} is allowed; use a "
        "smoother kernel, fewer inputs or a shorter range, or round the inputs to fewer values.",
    )


def _graph(process: Process, outcome: str) -> tuple[Node, ...]:
    names = [variable.name for variable in process.variables]
    of_outcome = tuple(name for name in names if name in process.auxiliary)
    of_f = tuple(name for name in names if name not in of_outcome)
    if outcome in (*names, "f", "X"):
        outcome += " (outcome)"
    return (
        *map(Node, names),
        Node("X", role="input"),
        Node("f", (*of_f, "X")),
        Node(outcome, ("f", *of_outcome), "observed"),
    )
