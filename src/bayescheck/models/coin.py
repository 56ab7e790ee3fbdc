"""The coin: one chance of heads, or one for each arm of a test."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, field_validator, model_validator
from scipy import special, stats

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.blueprint import Blueprint, JointMode
from bayescheck.core.family import Family
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.model import DeclaredTarget, Model, as_label
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Prior, as_prior, make_prior, require_support
from bayescheck.core.target import Description, Node
from bayescheck.data import Table, TableLike, load_table, name_rows, open_table
from bayescheck.errors import InputError, unknown
from bayescheck.exact.chances import exact_coin
from bayescheck.families import FAMILIES
from bayescheck.families.counts import require_counts
from bayescheck.terms.response import Response
from bayescheck.terms.writer import PriorForm, Writer, prior_form, stacked_keywords

if TYPE_CHECKING:
    import pymc as pm

# Counts stated in the declaration are held as a table with these columns.
HEADS, TAILS, ARM = "heads", "tails", "arm"


class Coin(Model):
    """The chance `theta` of heads, from counts or from a column with one flip a row.

    `heads` with `tails` or `trials` are numbers, or the names of columns of counts. `by` names
    a column of arms, each with a theta of its own.
    """

    kind: ClassVar[str] = "coin"
    heads: NonNegativeInt | str | None = None
    tails: NonNegativeInt | str | None = None
    trials: NonNegativeInt | str | None = None
    column: str | None = None
    success: str | None = None
    by: str | None = None

    def __init__(
        self, heads: int | str | None = None, tails: int | str | None = None, **keywords: Any
    ):
        keywords |= {"heads": heads, "tails": tails}
        super().__init__(**keywords)

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if self.column is not None and (self.heads is not None or self.tails is not None):
            raise InputError("A coin takes counts or a `column` of flips, not both.")
        if self.column is not None and self.trials is None:
            return self
        # Beside `trials`, `column` counts the heads.
        heads = self.heads if self.column is None else self.column
        others = [count for count in (self.tails, self.trials) if count is not None]
        if len(others) != 1 or type(heads) is not type(others[0]):
            raise InputError(
                "A coin needs a `column` of flips, or `heads` with one of `tails` and `trials`: "
                "both numbers, or both names of columns."
            )
        if self.by is not None and isinstance(heads, int):
            raise InputError("`by` needs a table: name its columns in `heads` and `trials`.")
        return self

    @field_validator("success", mode="before")
    @classmethod
    def _read_label(cls, stated: object) -> object:
        return as_label(stated) if isinstance(stated, int | float) else stated

    @property
    def count_columns(self) -> tuple[str, ...]:
        """The column of heads, then of tails or trials. Empty with one flip a row."""
        if self.tails is None and self.trials is None:
            return ()
        if isinstance(self.heads, int):
            return HEADS, "trials" if self.tails is None else TAILS
        return str(self.heads or self.column), str(self.tails or self.trials)

    def bind(self, data: TableLike | None = None) -> "CoinTarget":
        for key in self.priors.keys() - {"theta"}:
            raise unknown("prior", key, ["theta"])
        prior = require_support("theta", self.priors.get("theta", make_prior("Beta", 1, 1)), 0, 1)
        if prior.is_fixed:
            raise InputError("With theta fixed there is nothing to infer.")
        if isinstance(self.heads, int):
            if data is not None or self.data is not None:
                raise InputError("This coin has its counts, so it takes no table. Name a `column`.")
            counts = self.heads, self.trials if self.tails is None else self.tails
            source = open_table(pd.DataFrame([counts], columns=self.count_columns))
        else:
            source = self.source(data)
        arms = () if self.by is None else (self.by,)
        columns = (*(self.count_columns or (str(self.column),)), *arms)
        table = load_table(source, columns, self.table_options(*arms))
        classes: tuple[str, ...] = ()
        if not self.count_columns:
            flips = table.frame[self.column]
            classes = FAMILIES["bernoulli"].classes_of(flips, str(self.column), self.success)
        return self.restore({"theta": prior.text(), "classes": classes}, table)

    def restore(self, state: Json, table: Table) -> "CoinTarget":
        frame, classes = table.frame, tuple(state["classes"])
        if classes:
            response = Response(FAMILIES["bernoulli"], str(self.column), classes)
            heads, flips = response.encode(frame[self.column], frame), np.ones(len(frame))
        else:
            first, second = self.count_columns
            response = Response(FAMILIES["binomial"], first)
            heads, other = (require_counts(frame[name], name) for name in (first, second))
            flips = other if self.tails is None else heads + other
            if (heads > flips).any():
                where = name_rows(frame.index[heads > flips])
                raise InputError(f"{first!r} is above {second!r} in {where}.")
        return CoinTarget(self, table, heads, flips, response, as_prior(state["theta"]))


MOST_FLIPS = 10_000_000


def log_orderings(heads: Array, tails: Array) -> float:
    """Σ log C(heads + tails, heads)."""
    return float(np.sum(-np.log1p(heads + tails) - special.betaln(heads + 1, tails + 1)))


def _theta(writer: Writer, form: PriorForm) -> Tensor:
    keywords = {key: writer.data[key] for key in form.keys}
    return writer.variable("theta", form.distribution, keywords, writer.data["heads"])


def _graph(
    form: PriorForm, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    import pymc as pm

    from bayescheck.density.compiler import density_graph

    with pm.Model(model=None, check_bounds=False) as model:
        theta = _theta(Writer(data), form)
        pm.Potential(
            "flips", data["heads"] * pm.math.log(theta) + data["tails"] * pm.math.log1p(-theta)
        )
    return density_graph(model, point, data, [theta])


@dataclass(frozen=True, eq=False)
class CoinTarget(DeclaredTarget):
    model: Coin
    table: Table
    heads: Array
    flips: Array
    response: Response
    prior: Prior

    @property
    def y(self) -> Array:
        return self.heads

    @property
    def family(self) -> Family:
        return self.response.family

    @property
    def outcome_name(self) -> str:
        return self.response.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.response.classes

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*([self.model.by] if self.model.by else []), *self.optional_inputs)

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        columns = self.model.count_columns
        return columns[1:] if self.model.tails is None else columns

    @cached_property
    def arms(self) -> tuple[str, ...]:
        return tuple(self.table.frame[self.model.by].cat.categories) if self.model.by else ()

    def arm_of(self, rows: pd.DataFrame) -> Array:
        by = self.model.by
        return pd.Index(self.arms).get_indexer(rows[by]) if by else np.zeros(len(rows), dtype=int)

    def given(self, rows: pd.DataFrame) -> dict[str, Array]:
        """A row with no count of flips is one flip."""
        if self.classes:
            return {}
        counts = rows.reindex(columns=list(self.optional_inputs)).to_numpy(float).sum(axis=1)
        return {"trials": np.where(counts >= 1, counts, 1.0)}

    @cached_property
    def totals(self) -> tuple[Array, Array]:
        """Heads and tails for each arm."""
        arm, size = self.arm_of(self.table.frame), self.layout.size
        return np.bincount(arm, self.heads, size), np.bincount(arm, self.flips - self.heads, size)

    @cached_property
    def layout(self) -> Layout:
        arms = {ARM: tuple(f"{self.model.by}={arm}" for arm in self.arms)} if self.arms else {}
        return Layout((Variable("theta", arms),))

    @cached_property
    def description(self) -> Description:
        heads, tails = (int(total.sum()) for total in self.totals)
        arms = f", by {self.model.by}" if self.model.by else ""
        inputs = [Node("arm", role="input")] if self.arms else []
        flips = Node("flips", ("theta", *(node.name for node in inputs)), "observed")
        stated = isinstance(self.model.heads, int)
        return Description(
            title=f"Coin: {heads:,} heads in {heads + tails:,} flips{arms}",
            priors={"theta": str(self.prior)},
            graph=(Node("theta"), *inputs, flips),
            rows=replace(self.table.rows, used=heads + tails) if stated else self.table.rows,
            notes=self.family.notes(self.outcome_name, self.classes),
            default_priors=frozenset({"theta"} - self.model.priors.keys()),
            facts=self.family.facts(self.classes),
        )

    def to_pymc(self) -> "pm.Model":
        import pymc as pm

        (theta,), (heads, tails) = self.layout.variables, self.totals
        with pm.Model(coords=theta.coords) as model:
            writer = Writer(Writer({}).constants(self._arrays), shown={theta.name: theta})
            chance = _theta(writer, prior_form(self.prior))
            pm.Binomial("heads", n=heads + tails, p=chance, observed=heads)
            # The data are the sequence of flips, so the count of its orderings is taken out.
            pm.Potential("one_ordering", pm.math.constant(-log_orderings(heads, tails)))
        return model

    @property
    def _arrays(self) -> dict[str, Array]:
        heads, tails = self.totals
        return stacked_keywords(prior_form(self.prior), [self.prior] * len(heads)) | {
            "heads": heads,
            "tails": tails,
        }

    def plain(self, jacobian: float = 1.0) -> Blueprint:
        arrays, size = self._arrays | {"jacobian": np.array(jacobian)}, self.layout.size
        return Blueprint(
            _graph,
            prior_form(self.prior),
            arrays,
            np.zeros(size),
            2 * size,
            lambda out: out[:, size:],
        )

    def mode_problem(self) -> JointMode:
        return JointMode(self.plain(jacobian=0.0))

    def exact(self) -> ExactPosterior:
        def locate(rows: pd.DataFrame) -> tuple[Array, dict[str, Array]]:
            return self.arm_of(rows), self.given(rows)

        arm = self.arm_of(self.table.frame)
        return exact_coin(self.prior, arm, self.heads, self.flips, self.layout.size, locate)

    def maximum_likelihood(self) -> tuple[float, int]:
        heads, tails = self.totals
        rates = (heads / np.maximum(heads + tails, 1))[self.arm_of(self.table.frame)]
        height = stats.binom.logpmf(self.heads, self.flips, rates).sum()
        return float(height), int(np.count_nonzero(heads + tails))

    def untallied(self) -> "CoinTarget":
        """A coin with stated counts is one row, and leaving that out would leave nothing."""
        model = self.model
        if not isinstance(model.heads, int):
            return self
        tails = int(model.trials or 0) - model.heads if model.tails is None else int(model.tails)
        if not 0 < model.heads + tails <= MOST_FLIPS:
            raise InputError(
                f"Ranking takes a coin of 1 to {MOST_FLIPS:,} flips, not {model.heads + tails:,}. "
                "Each fit's diagnostics hold its log evidence."
            )
        flips = pd.DataFrame({"heads": np.repeat([1.0, 0.0], [model.heads, tails])})
        return model.but(heads=None, tails=None, trials=None, column="heads").bind(flips)

    def log_orderings(self) -> float:
        return log_orderings(self.heads, self.flips - self.heads)

    def probes(self, values: Array) -> dict[str, Array]:
        return {}

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return Latent(special.logit(values[:, self.arm_of(rows)]), given=self.given(rows))

    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.prior.draw((count, self.layout.size), rng)

    def log_priors(self, values: Array) -> dict[str, Array]:
        return {"theta": self.prior.log_density(values).sum(axis=1)}

    def refit(self, positions: Array | None = None, y: Array | None = None) -> "CoinTarget":
        chosen = slice(None) if positions is None else positions
        heads = np.asarray(self.heads if y is None else y, dtype=float)[chosen]
        return replace(self, table=self.table_at(chosen), heads=heads, flips=self.flips[chosen])

    def state(self) -> Json:
        return {"theta": self.prior.text(), "classes": self.classes}
