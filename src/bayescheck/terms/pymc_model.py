"""The one PyMC model that an additive model writes, for its user and for the compiler."""

from collections.abc import Iterator, Mapping
from functools import reduce
from math import log, pi
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.priors import FIXED
from bayescheck.errors import Unavailable
from bayescheck.terms.additive import Additive, Placed
from bayescheck.terms.constant import Constant
from bayescheck.terms.laplace import MAIN
from bayescheck.terms.writer import PriorForm, Writer, prior_form, stacked_keywords

if TYPE_CHECKING:
    import pymc as pm

SHARED = "rounding"


def _forms(placed: Placed, stack: str) -> Iterator[tuple[str, PriorForm, list[int]]]:
    """The name, form and places of each vector that holds some of a stack's scalars."""
    forms = [prior_form(p.prior, p.squared) for p in placed.term.stacks[stack]]
    # An empty stack is written too, so that its term compiles alike with or without it.
    distinct = sorted(set(forms)) or [placed.term.empty_form]
    is_shown = placed.term.shown_scalars.get(stack) == (stack, list(range(len(forms))))
    for at, form in enumerate(distinct):
        name = stack if is_shown and len(distinct) == 1 else f"{stack}_{at}"
        yield (
            f"{stack}^2" if form.squared else name,
            form,
            [i for i, own in enumerate(forms) if own == form],
        )


def structure(model: Additive) -> Any:
    """All that the compiled graph depends on."""
    terms = tuple(
        (
            p.predictor,
            type(p.term),
            p.term.structure,
            tuple(form for s in p.scalars for _, form, _ in _forms(p, s)),
        )
        for p in model.placed
    )
    return model.family, terms, model.is_compressed


def sources(model: Additive) -> tuple[object, ...]:
    return *model.family.parts, *(
        source for placed in model.placed for source in placed.term.sources
    )


def prior_arrays(model: Additive) -> dict[str, Array]:
    """Keys go by position, since names hold users' text."""
    arrays = {
        "jacobian": np.array(1.0),
        SHARED: np.array(0.0),
        "width": np.array(model.linear.width),
    }
    for at, placed in enumerate(model.placed):
        own = dict(placed.term.arrays)
        for stack, parameters in placed.term.stacks.items():
            forms = list(_forms(placed, stack))
            own[f"{stack}.order"] = np.argsort([i for *_, places in forms for i in places]).astype(
                int
            )
            for which, (_, form, places) in enumerate(forms):
                keywords = stacked_keywords(form, [parameters[i].prior for i in places])
                own |= {f"{stack}.{which}.{key}": array for key, array in keywords.items()}
        arrays |= {f"{at}/{key}": array for key, array in own.items()}
    return arrays


def row_arrays(model: Additive, *, reduced: bool) -> dict[str, Array]:
    """Of every row, or of the fewest that hold all that the likelihood says."""
    response = model.response
    if reduced and model.is_compressed:
        likelihood = model.likelihood
        design, count = np.hstack(likelihood.designs[MAIN]), np.array(float(model.count))
        return {"design": design.T, "y": likelihood.y - likelihood.offset, "rows": count}
    kept, repeats = model.kept if reduced else (slice(None), model.repeats)
    rows, y = model.rows.iloc[kept], model.y[kept]
    given = response.given(rows)
    arrays = {
        "y": y,
        "repeats": repeats,
        "constant": np.array(
            repeats @ model.family.base_measure(y, **given) + model.log_normaliser
        ),
    }
    for name, linear in zip(model.predictors, model.linears, strict=True):
        arrays[f"offset.{name}"] = linear.centred(linear.design(rows))[1] + response.offsets(
            rows
        ) * (name == MAIN)
    for at, placed in enumerate(model.placed):
        if placed.term.has_weights:
            arrays |= {f"{at}/{key}": array for key, array in placed.term.row_arrays(rows).items()}
    return arrays | {f"given.{key}": array for key, array in given.items()}


class Writing:
    """The model's variables, as declared in the `pm.Model` in context. Scalars come first."""

    def __init__(self, model: Additive, data: Mapping[str, Tensor], *, is_compiled: bool) -> None:
        import pymc as pm

        self.model, self.data = model, data
        shown = (
            None
            if is_compiled
            else {variable.name: variable for variable in model.layout.variables}
        )
        self.writers = [
            Writer(_within(data, f"{at}/") | {SHARED: data[SHARED]}, _namer(placed), shown)
            for at, placed in enumerate(model.placed)
        ]
        self.xp = self.writers[0].xp
        stacks = [
            {stack: self._stack(at, stack) for stack in p.scalars}
            for at, p in enumerate(model.placed)
        ]
        constants = {
            name: values
            for p, own in zip(model.placed, stacks, strict=True)
            if p.predictor is None
            for name, values in own.items()
        }
        self.noise = self.xp.specify_shape(
            constants.get(str(model.family.noise), self.xp.ones(1)), 1
        )
        self.scales = [own | {"noise": self.noise} for own in stacks]
        self.scalar_count = len(pm.modelcontext(None).free_RVs)
        self.weights: dict[int, Tensor] = {}

    def _stack(self, at: int, stack: str) -> Tensor:
        writer, parts = self.writers[at], []
        for which, (name, form, places) in enumerate(_forms(self.model.placed[at], stack)):
            keywords = _within(writer.data, f"{stack}.{which}.")
            like = keywords.pop("like")
            if form.distribution == FIXED or not (places or writer.is_compiled):
                part = keywords["value"] if places else like
            else:
                part = writer.variable(name, form.distribution, keywords, like)
            parts.append(part**0.5 if form.squared else part)
        whole = (
            parts[0]
            if len(parts) == 1
            else self.xp.concatenate(parts)[writer.data[f"{stack}.order"]]
        )
        return (
            self.xp.specify_shape(whole, 1) if stack in self.model.placed[at].term.single else whole
        )

    def write_weights(self, *places: int) -> None:
        for at in places:
            self.weights[at] = self.model.placed[at].term.write(self.writers[at], self.scales[at])

    def write_all_weights(self) -> None:
        self.write_weights(*(at for at, p in enumerate(self.model.placed) if p.term.has_weights))

    def arguments(self) -> tuple[Tensor, dict[str, Tensor]]:
        """η, and the family's keywords."""
        model, data, given = self.model, self.data, _within(self.data, "given.")
        parts: dict[str, list[Tensor]] = {
            name: [data[f"offset.{name}"]] for name in model.predictors
        }
        if model.family.has_classes:
            parts[MAIN] = [parts[MAIN][0][:, None]]
        for at, placed in enumerate(model.placed):
            term = placed.term
            if placed.predictor is None:
                assert isinstance(term, Constant)
                given[term.stack] = term.value(self.scales[at], self.writers[at].data)
                continue
            parts[placed.predictor].append(term.shift(self.scales[at]))
            if (weights := self.weights.get(at)) is not None:
                weights = weights.reshape((-1, data["width"])) if term.classes else weights
                parts[placed.predictor].append(term.predictor(self.writers[at].data, weights))
        etas = {name: reduce(add, own) for name, own in parts.items()}
        return etas[MAIN], given | {
            p.name: p.link.inverse(etas[p.name], self.xp)
            for p in model.family.parameters
            if p.name in etas
        }

    def log_likelihood(self) -> Tensor:
        """On the reduced rows."""
        data, xp = self.data, self.xp
        if self.model.is_compressed:
            residuals = data["y"] - data["design"].T @ xp.concatenate(list(self.weights.values()))
            return normal_rows(xp.square(residuals).sum(), data["rows"], self.noise[0], xp)
        eta, given = self.arguments()
        return (
            data["repeats"] * self.model.family.log_terms(data["y"], eta, **given)
        ).sum() + data["constant"]

    def values(self) -> list[Tensor]:
        """What the model's Gaussian block reads, with the precision in units of the noise's."""
        variance, values = self.noise**2, [self.xp.ones(1), self.noise**2]
        for placed, writer, scales in zip(
            self.model.placed, self.writers, self.scales, strict=True
        ):
            root, precision = (
                own(scales, writer.data, self.xp)
                for own in (placed.term.root, placed.term.precision)
            )
            values += [root] * (root is not None) + (
                [] if precision is None else [precision * variance]
            )
        return values

    def report(self) -> None:
        """Name each of the layout's variables that is not sampled as it is."""
        import pymc as pm

        parts: dict[str, list[Tensor]] = {}
        earlier: dict[str, Tensor] = {}
        for at, placed in enumerate(self.model.placed):
            earlier |= placed.term.report(self.scales[at], self.weights.get(at), earlier, self.xp)
            for name in self.model.columns[at]:
                parts.setdefault(placed.prefix + name, []).append(earlier[name])
        for variable in self.model.layout.variables:
            if variable.name not in pm.modelcontext(None).named_vars:
                value = self.xp.concatenate(parts[variable.name]).reshape(variable.shape)
                pm.Deterministic(variable.name, value, dims=tuple(variable.coords) or None)


def written_for_compiling(
    model: Additive, data: Mapping[str, Tensor]
) -> tuple["pm.Model", Writing]:
    import pymc as pm

    with pm.Model(model=None, check_bounds=False) as written:
        writing = Writing(model, data, is_compiled=True)
        writing.write_all_weights()
        pm.Potential("y", writing.log_likelihood())
    return written, writing


def normal_rows(squares: Tensor, rows: Tensor, sd: Tensor, xp: Any) -> Tensor:
    """The log likelihood of so many rows with this sum of squared residuals."""
    return -squares / (2 * sd**2) - rows * (xp.log(sd) + log(2 * pi) / 2)


def open_model(model: Additive) -> "pm.Model":
    import pymc as pm

    if model.streamed_factor is not None:
        raise Unavailable(
            "The plain PyMC model needs every row in memory, and this table was streamed."
        )
    return pm.Model(
        model=None, coords={dim: at for v in model.layout.variables for dim, at in v.coords.items()}
    )


def pymc_model(model: Additive) -> "pm.Model":
    """Coefficients are centred, but for the horseshoe's. Every other term is non-centred."""
    import pymc as pm

    with open_model(model) as written:
        data = Writer({}).constants(prior_arrays(model) | row_arrays(model, reduced=False))
        writing = Writing(model, data, is_compiled=False)
        writing.write_all_weights()
        writing.report()
        eta, given = writing.arguments()
        outcome = model.family.observe(model.y, eta, **given)
        written.register_rv(outcome, "y", observed=(y := model.y.astype(outcome.dtype)))
        if model.frequencies is not None:
            again = pm.logp(model.family.observe(model.y, eta, **given), y)
            pm.Potential("y_repeats", (model.frequencies - 1) * again)
        for own in (own for own in model.constants if own.log_normaliser):
            pm.Potential("in_order", writing.xp.constant(own.log_normaliser, dtype="float64"))
            written.set_initval(written[own.stack], np.array([*map(own.guess, own.parameters)]))
    return written


def free_variables(model: Additive, values: Array) -> dict[str, Array]:
    """Draws of the variables that `pymc_model` samples, from draws in the layout."""
    scalars, weights = model.unreport(values)
    found: dict[str, Array] = {}
    for placed in model.placed:
        scales, own = model.scales(placed, scalars), {}
        for stack in placed.scalars:
            for name, form, places in _forms(placed, stack):
                if form.distribution != FIXED and places:
                    own[name] = scales[stack][:, places] ** (1 + form.squared)
        if placed.term.size:
            own |= placed.term.sampled(scales, weights[:, placed.weights])
        found |= {
            _namer(placed)(name): draws[:, 0] if draws.shape[1] == 1 else draws
            for name, draws in own.items()
        }
    return found


def _namer(placed: Placed) -> Any:
    return lambda name: f"{placed.prefix}{name}{placed.tag}"


def _within(data: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(prefix): array for key, array in data.items() if key.startswith(prefix)
    }
