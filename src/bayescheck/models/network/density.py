"""A network as a PyMC model: node by node for its user, and stacked for the compiler."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import pi
from typing import TYPE_CHECKING, Any

import numpy as np

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint
from bayescheck.core.dag import Cells, Dag
from bayescheck.exact.network import laid_out
from bayescheck.exact.node_laws import Law, LinearLaw, TableLaw, tally
from bayescheck.models.network.gaps import Likelihood
from bayescheck.terms.writer import Writer

if TYPE_CHECKING:
    import pymc as pm

# A soft maximum at each of these temperatures brings the next within the range of exp.
TEMPERATURES = 2500.0, 50.0
SCATTERED_LOGITS, SCATTERED_SPREADS = 1.0, 3.0


def _sums(values: Tensor, places: Tensor, size: Tensor) -> Tensor:
    import pytensor.tensor as pt

    return pt.inc_subtensor(pt.zeros((size,))[places], values)


def _normals(writer: Writer) -> tuple[Tensor, Tensor]:
    """Every numeric node's weights and variances."""
    data = writer.data
    keywords = {"alpha": data["shape"], "beta": data["rate"]}
    variance = writer.variable("sigma^2", "InverseGamma", keywords, data["shape"])
    keywords = {"mu": data["mean"], "sigma": data["width"] * variance[data["sigma_of"]] ** 0.5}
    return writer.variable("weights", "Normal", keywords, data["mean"]), variance


def _log_likelihood(
    writer: Writer, log_chances: Tensor, weights: Tensor, variance: Tensor, has_gaps: bool
) -> Tensor:
    """Of the factors in `Likelihood.arrays`."""
    from pytensor.gradient import disconnected_grad

    data, xp, numbers = writer.data, writer.xp, writer.data["entry_known"]
    if has_gaps and (writer.is_compiled or data["unknown"].type.shape[0]):
        unknown = writer.variable("missing", "Flat", {}, data["unknown"])
        numbers = numbers + xp.concatenate([xp.zeros(1), unknown])[data["entry_unknown"]]
    entries = xp.concatenate([-xp.ones(1), weights])[data["entry_weight"]] * numbers
    residuals, own = (
        _sums(entries, data["entry_term"], data["term_rows"].shape[0]),
        data["term_sigma"],
    )
    terms = -(residuals**2 / variance[own] + data["term_rows"] * xp.log(2 * pi * variance)[own]) / 2
    if not has_gaps:
        return terms.sum()
    group, groups, size = data["group"], data["repeats"].shape[0], data["group"].shape[0] + 1
    heights = _sums(terms, data["term_completion"], size)
    heights += _sums(log_chances[data["cell"]], data["cell_completion"], size)
    top = xp.zeros((groups,))
    for temperature in *TEMPERATURES, 1.0:
        top = disconnected_grad(top)
        spread = xp.exp((heights[1:] - top[group]) / temperature)
        top += temperature * xp.log(_sums(spread, group, groups))
    return heights[0] + (data["repeats"] * top).sum()


def _graph(
    has_gaps: bool, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """PyMC has no ragged Dirichlet, so the simplexes are written out under its own transform.

    A simplex's logits sum to zero, and the log Jacobian is log size + Σ log p.
    """
    import pymc as pm

    from bayescheck.density.compiler import density_graph

    with pm.Model(model=None, check_bounds=False) as model:
        writer, simplex, count = Writer(data), data["simplex_of_cell"], data["log_sizes"].shape[0]
        xp, free = writer.xp, writer.variable("logits", "Flat", {}, data["simplex_of_logit"])
        last = -_sums(free, data["simplex_of_logit"], count)
        logits = xp.concatenate([free, last])[data["source_of_cell"]]
        log_chances = logits - xp.log(_sums(xp.exp(logits), simplex, count))[simplex]
        powers = data["concentration"] - 1 + data["jacobian"]
        constant = data["jacobian"] * data["log_sizes"].sum() + data["constant"]
        pm.Potential("tables", (powers * log_chances).sum() + constant)
        weights, variance = _normals(writer)
        pm.Potential("rows", _log_likelihood(writer, log_chances, weights, variance, has_gaps))
    return density_graph(model, point, data, [xp.exp(log_chances), weights, variance**0.5])


def _joined(parts: Iterable[Any], kind: type = float) -> Array:
    return np.concatenate([np.empty(0, kind), *map(np.ravel, parts)], dtype=kind)


@dataclass(frozen=True, eq=False)
class Written:
    dag: Dag
    priors: Mapping[str, Law]
    cells: Cells

    @cached_property
    def _tables(self) -> list[TableLaw]:
        return [law for law in self.priors.values() if isinstance(law, TableLaw)]

    @cached_property
    def _linears(self) -> list[LinearLaw]:
        return [law for law in self.priors.values() if isinstance(law, LinearLaw)]

    @cached_property
    def _unknown(self) -> tuple[Array, Array]:
        """The mean and sd of each hidden number's column."""
        hidden = self.dag.hidden(self.cells)
        columns = [(self.cells[v.name], hidden[v.name].sum()) for v in self.dag.numbers]
        mean, sd = (
            _joined(np.full(n, of(x)) for x, n in columns) for of in (np.nanmean, np.nanstd)
        )
        return mean, sd

    def _arrays(self, *, with_complete: bool) -> dict[str, Array]:
        laws = self._linears
        widths = _joined((np.full(len(law.mean), law.mean.shape[1]) for law in laws), int)
        return Likelihood(self.dag, self.priors, self.cells).arrays(with_complete=with_complete) | {
            "shape": _joined(law.shape for law in laws),
            "rate": _joined(law.rate for law in laws),
            "mean": _joined(law.mean for law in laws),
            "width": _joined(np.einsum("sii->si", law.precision) ** -0.5 for law in laws),
            "sigma_of": np.repeat(np.arange(len(widths)), widths),
            "unknown": self._unknown[0],
        }

    def _values(self, chances: Any, weights: Any, sigma: Any) -> Iterable[Array]:
        """Each node's parameters, from draws of the stacked ones."""
        count, at = len(chances), 0
        for table in self._tables:
            own = chances[:, at : (at := at + table.concentration.size)]
            yield own.reshape(count, *table.concentration.shape)
        at = first = 0
        for law in self._linears:
            own = weights[:, at : (at := at + law.mean.size)].reshape(count, *law.mean.shape)
            yield law.reported(own, sigma[:, first : (first := first + len(law.mean))])

    def blueprint(self, jacobian: float) -> Blueprint:
        tables, arrays = self._tables, self._arrays(with_complete=True)
        sizes = _joined((np.full(t.vertex.settings, t.vertex.width) for t in tables), int)
        simplex, last = np.repeat(np.arange(len(sizes)), sizes), sizes.cumsum() - 1
        free, counts = (
            np.delete(np.arange(len(simplex)), last),
            _joined(tally(table.vertex, self.cells) for table in tables),
        )
        arrays |= {
            "simplex_of_cell": simplex,
            "simplex_of_logit": simplex[free],
            "source_of_cell": np.argsort(np.concatenate([free, last])),
            "log_sizes": np.log(sizes),
            "concentration": _joined(table.concentration for table in tables) + counts,
            "constant": np.array(-sum((table.log_normaliser for table in tables), 0.0)),
            "jacobian": np.array(jacobian),
        }
        # The search starts from the complete rows' own frequencies and moments.
        logs, fitted = np.log(counts + 0.5), [law.updated(self.cells) for law in self._linears]
        logs -= (np.bincount(simplex, logs, len(sizes)) / sizes)[simplex]
        shape = _joined(law.shape for law in fitted) + 1
        variance = _joined(law.rate for law in fitted) / shape
        spreads = _joined(np.einsum("sii->si", law.covariance) for law in fitted)
        means = _joined(law.mean for law in fitted)
        start = np.concatenate([logs[free], np.log(variance), means, self._unknown[0]])
        variances = 1 / (counts[free] + 0.5), 1 / shape, spreads * variance[arrays["sigma_of"]]
        spread = np.append(np.sqrt(np.concatenate(variances)), self._unknown[1])
        size, has_gaps = len(start), len(arrays["group"]) > 0

        def finish(outputs: Array) -> Array:
            parts = np.split(outputs[:, size:], np.cumsum([len(counts), len(means)]), axis=1)
            return laid_out(self.dag, self._values(*parts), len(outputs))

        def scatter(count: int, rng: np.random.Generator) -> Array:
            widths = SCATTERED_SPREADS * spread
            widths[: len(free)] = SCATTERED_LOGITS
            return start + widths * rng.standard_normal((count, size))

        outputs = size + self.dag.layout.size
        return Blueprint(
            _graph, has_gaps, arrays, start, outputs, finish, spread, scatter if has_gaps else None
        )

    def pymc(self, outcome: str) -> "pm.Model":
        """Names go by position, since a column's own may be anything. The outcome is `y`."""
        import pymc as pm

        dag, layout, arrays = self.dag, self.dag.layout, self._arrays(with_complete=False)
        coords = {dim: labels for v in layout.variables for dim, labels in v.coords.items()}
        with pm.Model(model=None, coords=coords) as model:
            writer = Writer(Writer({}).constants(arrays), shown={})
            xp, nothing = writer.xp, writer.xp.zeros(0)
            parts = [
                pm.Dirichlet(f"table_{at}", t.concentration) for at, t in enumerate(self._tables)
            ]
            chances = xp.concatenate([nothing, *(part.ravel() for part in parts)])
            weights, variance = _normals(writer) if self._linears else (nothing, nothing)
            at = first = 0
            for law in self._linears:
                own = weights[at : (at := at + law.mean.size)].reshape(law.mean.shape)
                own = xp.inc_subtensor(own[:, 0], -(own[:, 1:] * law.centres).sum(axis=1))
                sigma = variance[first : (first := first + len(law.mean))] ** 0.5
                parts.append(xp.concatenate([own, sigma[:, None]], axis=1))
            for at, (vertex, part) in enumerate(zip(dag.vertices.values(), parts, strict=True)):
                _, cells = vertex.complete(self.cells)
                y, name = cells[vertex.name], "y" if vertex.name == outcome else f"node_{at}"
                own = part[np.broadcast_to(vertex.setting(cells), y.shape)]
                if vertex.levels:
                    pm.Categorical(name, own, observed=y)
                else:
                    x = np.column_stack([np.ones(len(y)), *(cells[n] for n in vertex.numeric)])
                    pm.Normal(name, (own[:, :-1] * x).sum(axis=1), own[:, -1], observed=y)
            if len(arrays["group"]):
                gaps = _log_likelihood(writer, xp.log(chances), weights, variance, True)
                pm.Potential("gaps", gaps)
            order = np.argsort(_joined((dag.places[name] for name in dag.vertices), int))
            values = xp.concatenate([part.ravel() for part in parts])[order]
            for variable in layout.variables:
                own = values[layout.slices[variable.name]].reshape(variable.shape)
                pm.Deterministic(variable.name, own, dims=tuple(variable.coords))
        return model

    def free_variables(self, values: Array) -> dict[str, Array]:
        own = {name: values[:, places] for name, places in self.dag.places.items()}
        found = {f"table_{at}": own[t.vertex.name] for at, t in enumerate(self._tables)}
        if laws := self._linears:
            weights = [law.weights(own[law.vertex.name]).reshape(len(values), -1) for law in laws]
            variances = [own[law.vertex.name][..., -1] ** 2 for law in laws]
            for name, parts in ("weights", weights), ("sigma^2", variances):
                found[name] = draws[:, 0] if (draws := np.hstack(parts)).shape[1] == 1 else draws
        return found
