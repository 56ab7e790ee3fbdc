"""From a PyMC model to the graph of its log density, over symbols that stand for its variables."""

from collections.abc import Mapping, Sequence

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import local_remove_check_parameter, replace_rvs_by_values
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.rewriting.basic import in2out

from bayescheck.core.arrays import Tensor
from bayescheck.density.solver import Solve


def expressed(
    model: pm.Model,
    tensors: Sequence[Tensor],
    symbols: Mapping[Tensor, Tensor],
    drawn: Tensor | None = None,
) -> list[Tensor]:
    """Graphs of the model's variables, in terms of each one's unconstrained symbol.

    `drawn` stays random.
    """
    values = {rv: value for rv, value in model.rvs_to_values.items() if rv is not drawn}
    graphs = [pt.as_tensor(tensor, allow_xtensor_conversion=True) for tensor in tensors]
    graphs = replace_rvs_by_values(
        graphs, rvs_to_values=values, rvs_to_transforms=model.rvs_to_transforms
    )
    return _in_symbols(model, graphs, symbols)


def log_terms(
    model: pm.Model, symbols: Mapping[Tensor, Tensor], *, jacobian: bool
) -> dict[Tensor, Tensor]:
    """The log density of each variable and Potential, element by element."""
    owners = [*model.basic_RVs, *model.potentials]
    terms = model.logp(owners, jacobian=jacobian, sum=False)
    tensors = [pt.as_tensor(term, allow_xtensor_conversion=True) for term in terms]
    return dict(zip(owners, _in_symbols(model, tensors, symbols), strict=True))


def _in_symbols(
    model: pm.Model, tensors: Sequence[Tensor], symbols: Mapping[Tensor, Tensor]
) -> list[Tensor]:
    values = {model.rvs_to_values[rv]: symbol for rv, symbol in symbols.items()}
    typed = {value: value.type.filter_variable(symbol) for value, symbol in values.items()}
    return clone_replace(list(tensors), typed)


def density_graph(
    model: pm.Model,
    point: Tensor,
    data: Mapping[str, Tensor],
    outputs: Sequence[Tensor],
    change: tuple[int, Tensor, Sequence[Tensor]] | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """A blueprint's graph, for a model of vectors whose lengths are symbols.

    `change` gives how many variables are scales, the noise, and the values that `Solve` reads. The
    point then holds z in place of the other variables. `data["jacobian"]` is 1, or 0 for a mode.
    """
    rvs, log_jacobians = model.free_RVs, []
    lengths = [pt.as_tensor(rv.owner.op.size_param(rv.owner))[0] for rv in rvs]
    first = change[0] if change else len(rvs)
    *parts, z = _split(point, lengths[:first])
    if change:
        noise, *values = expressed(
            model, [change[1], *change[2]], dict(zip(rvs, parts, strict=False))
        )
        solved, _ = Solve()(data["solver"], pt.concatenate(values), z * noise)
        *latent, log_determinant = _split(solved, lengths[first:])
        parts += latent
        log_jacobians += [log_determinant.sum(), z.shape[0] * pt.log(noise).sum()]
    symbols = dict(zip(rvs, parts, strict=True))
    of_transforms = [
        transform.log_jac_det(symbols[rv], *rv.owner.inputs).sum()
        for rv in rvs
        if (transform := model.rvs_to_transforms[rv])
    ]
    found = expressed(model, [*outputs, *of_transforms], symbols)
    by_owner = log_terms(model, symbols, jacobian=False)
    # A prior's numbers were checked when it was stated.
    priors = rewrite_graph(
        [by_owner.pop(rv) for rv in rvs],
        include=(),
        custom_rewrite=in2out(local_remove_check_parameter),
        clone=True,
    )
    terms = [term.sum() for term in (*priors, *by_owner.values())]
    log_density = pt.add(*terms, data["jacobian"] * sum(found[len(outputs) :] + log_jacobians, 0.0))
    return log_density, [*parts, *found[: len(outputs)]]


def _split(vector: Tensor, lengths: Sequence[Tensor]) -> list[Tensor]:
    """Parts of these lengths, and the rest."""
    if not lengths:
        return [vector]
    return pt.split(vector, [*lengths, vector.shape[0] - sum(lengths)], n_splits=len(lengths) + 1)
