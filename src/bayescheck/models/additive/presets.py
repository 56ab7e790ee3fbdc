"""`Regression`, `Ridge`, `Lasso` and `GP`: from a declaration and a table to terms."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat

from bayescheck.core.arrays import Array, Json
from bayescheck.core.priors import FIXED, Parameter, make_prior
from bayescheck.data import Design, Table, TableLike, load_table, stream_regression
from bayescheck.data.table import without_weightless
from bayescheck.errors import InputError, unknown
from bayescheck.models.additive.declaration import FormulaModel
from bayescheck.models.additive.lone_process import require_a_function, target_for
from bayescheck.models.additive.propriety import require_proper
from bayescheck.models.additive.target import AdditiveTarget
from bayescheck.terms.additive import Additive, Mode
from bayescheck.terms.ar1.term import Autoregressions
from bayescheck.terms.base import Term
from bayescheck.terms.basis import Bases
from bayescheck.terms.centring import Centres, centre_columns
from bayescheck.terms.coefficients import WIDTH, Penalty, conjugate_noise, settle_linear
from bayescheck.terms.constant import Constant, Level
from bayescheck.terms.cutpoints import (
    Cutpoints,
    StatedCutpoints,
    UnderCutpoints,
    settle_cutpoints,
    stated_for_cutpoints,
)
from bayescheck.terms.gp.defaults import settle_curves, settle_process
from bayescheck.terms.gp.kernel_text import parse_kernel
from bayescheck.terms.gp.term import GaussianProcess
from bayescheck.terms.groups import Groups
from bayescheck.terms.laplace import MAIN
from bayescheck.terms.linear import Linear
from bayescheck.terms.response import frequencies
from bayescheck.terms.setting import (
    Restoring,
    Setting,
    Stated,
    as_written_out,
    outcome_setting,
    parameter_setting,
)
from bayescheck.terms.smooth.term import Smooths

# How each call in a formula is settled, and each kind of term restored.
CURVES: dict[str, Any] = {"s": Smooths.of, "gp": settle_curves, "ar1": Autoregressions.of}
KINDS: dict[str, Any] = {
    kind.name: kind
    for kind in (Linear, Level, Bases, Smooths, GaussianProcess, Autoregressions, Groups)
}
KINDS |= {kind.name: kind for kind in (Constant, Cutpoints, StatedCutpoints, UnderCutpoints)}


class AdditiveModel(FormulaModel):
    streams: ClassVar[bool] = True
    """Whether its formula's columns enter linearly, so that a large table can be streamed."""

    @property
    def shrinkage(self) -> Penalty:
        return Penalty()

    @property
    def title(self) -> str:
        kind = "regression" if self.kind == "regression" else f"{self.kind} regression"
        return (
            f"{kind}: {', '.join(self.formulas)}{''.join(f' + {term.name}' for term in self.terms)}"
        )

    def bind(self, data: TableLike | None = None) -> AdditiveTarget:
        table, designs, factor = self._read(data)
        design, rows = designs[MAIN], table.frame
        response = self.response(design.outcome_name, self.classes(design, table))
        y, stated = response.encode(design.outcome(rows), rows), Stated.of(self.priors)
        family, weights = response.family, frequencies(self.weights, rows)
        if family.is_ordered:
            stated = stated_for_cutpoints(stated, design.has_intercept)
        whole, copies = as_written_out(table, weights)
        main = outcome_setting(
            stated, whole, design, response, y[copies], factor, designs.keys(), self.kernels
        )
        main, terms = self._terms(main, self.shrinkage, factor)
        predictors = {MAIN: terms}
        constants: list[Constant] = []
        for own in main.parameters:
            if own.name in designs:
                setting = parameter_setting(main, own, designs[own.name])
                predictors[own.name] = self._terms(setting, Penalty())[1]
            elif own.is_ordered:
                start = family.cutpoints(y[copies], len(response.classes))
                linear, cutpoints = settle_cutpoints(terms[0], main, start)
                predictors[MAIN], constants = (linear, *terms[1:]), [*constants, cutpoints]
            else:
                constants.append(self._constant(own, main))
        stated.require_known()
        model = Additive(response, predictors, tuple(constants), rows, y, table.rows.used, factor)
        if weights is not None:
            model = model.weighted(weights).at_rows(slice(None))
        names = [variable.name for variable in model.layout.variables]
        if repeated := [name for name in names if names.count(name) > 1 or name == "y"]:
            raise InputError(f"Two parts of the model are named {repeated[0]!r}. Rename your term.")
        self._check(model)
        return target_for(self, table, designs, model.adapted())

    def _read(self, data: TableLike | None) -> tuple[Table, dict[str, Design], Array | None]:
        source = self.source(data)
        formulas = self.predictors(source.columns)
        main, own = formulas[MAIN], [name for term in self.terms for name in term.inputs]
        options = self.table_options(
            *(name for f in formulas.values() for name in f.categorical_columns)
        )
        has_more = (
            self.offset or self.weights or main.groups or main.calls or own or len(formulas) > 1
        )
        if source.is_large and self.outcome_family.is_gaussian and not has_more and self.streams:
            streamed = stream_regression(source, main, options)
            return streamed.table, {MAIN: streamed.design}, streamed.factor
        for name in set(own).difference(source.columns):
            raise unknown("column", name, source.columns)
        columns = [
            *(name for f in formulas.values() for name in f.columns(source.columns)),
            *own,
            *self.side_columns,
            *self.record_columns,
        ]
        table = load_table(source, tuple(dict.fromkeys(columns)), options)
        if (weights := frequencies(self.weights, table.frame)) is not None:
            table = without_weightless(table, weights, options)
        whole = as_written_out(table, frequencies(self.weights, table.frame))[0]
        return (
            table,
            {name: Design.fit(f, whole, self.categories) for name, f in formulas.items()},
            None,
        )

    def _terms(
        self, setting: Setting, penalty: Penalty, factor: Array | None = None
    ) -> tuple[Setting, tuple[Term, ...]]:
        """The setting as the formula leaves it, and the terms.

        They come in one order of kinds, so that the formula's own order compiles nothing.
        """
        design = setting.design
        matrix = (
            design.coding.matrix(setting.rows, with_ones=True) if factor is None else factor[:, :-1]
        )
        columns = centre_columns(
            design.coding,
            matrix,
            setting.rows,
            has_intercept=design.has_intercept,
            linked=setting.is_linked,
        )
        setting = setting if len(columns.anchors) else setting.about_intercept()
        terms: list[Term] = [settle_linear(setting, columns, penalty)]
        if self.terms and not setting.stated.prefix:
            terms.append(Bases.settle(self.terms, setting))
        for name, settle in CURVES.items():
            if curves := [curve for curve in design.curves if curve.call.name == name]:
                terms += settle(curves, setting)
        return setting, (*terms, *([Groups.settle(setting)] if design.groups else []))

    def _constant(self, own: Any, setting: Setting) -> Constant:
        if self.shrinkage.conjugate and not (
            setting.stated.first(own.name) or setting.stated.first(f"{own.name}^2")
        ):
            return Constant(
                (Parameter(own.name, conjugate_noise(setting), squared=True),), setting.unit
            )
        return Constant.settle(own, setting)

    def _check(self, model: Additive) -> None:
        require_proper(model)

    def restore(self, state: Json, table: Table) -> AdditiveTarget:
        rows = table.frame
        designs = {
            name: Design.from_json(own["design"]) for name, own in state["predictors"].items()
        }
        response = self.response(designs[MAIN].outcome_name, tuple(state["classes"]))

        def term(name: str, own: Json) -> Term:
            classes = response.predicted_classes if name == MAIN else ()
            return KINDS[own["kind"]].restore(
                own, Restoring(designs[name], classes, rows, self.terms, self.kernels)
            )

        model = Additive(
            response,
            {
                name: tuple(term(name, own) for own in stored["terms"])
                for name, stored in state["predictors"].items()
            },
            tuple(KINDS[own.get("kind", Constant.name)].restore(own) for own in state["constants"]),
            rows,
            response.encode(designs[MAIN].outcome(rows), rows),
            table.rows.used,
            None if state["factor"] is None else np.array(state["factor"], dtype=float),
            tuple(map(Mode.from_json, state["modes"])),
        )
        if self.weights:
            model = model.weighted(frequencies(self.weights, rows))
        return target_for(self, table, designs, model)


class Regression(AdditiveModel):
    """A regression by formula, such as `Regression("y ~ dose + (1 | site)", family="poisson")`.

    With `conjugate=True`, the sds of normal priors are multiples of sigma.
    """

    kind: ClassVar[str] = "regression"
    conjugate: bool = False

    @property
    def shrinkage(self) -> Penalty:
        if self.conjugate and not (self.outcome_family.is_gaussian and len(self.formulas) == 1):
            other = self.outcome_family.name if len(self.formulas) == 1 else "noise that varies"
            raise InputError(f"conjugate = true needs the normal family, not {other}.")
        return Penalty(conjugate=self.conjugate)


class Ridge(AdditiveModel):
    """Normal priors on the coefficients: stated, of sd σ/√penalty, or with a learned scale."""

    kind: ClassVar[str] = "ridge"
    penalty: PositiveFloat | None = None

    @property
    def shrinkage(self) -> Penalty:
        return Penalty("Normal", self.penalty)


class Lasso(AdditiveModel):
    """Laplace priors on the coefficients: stated, of scale 2σ²/penalty, or with a learned scale."""

    kind: ClassVar[str] = "lasso"
    penalty: PositiveFloat | None = None

    @property
    def shrinkage(self) -> Penalty:
        return Penalty("Laplace", self.penalty)


class GP(AdditiveModel):
    """A Gaussian process over the formula's inputs, as in `GP("y ~ x", kernel="matern52")`."""

    kind: ClassVar[str] = "gp"
    streams: ClassVar[bool] = False
    kernel: str = "rbf"

    def __init__(self, formula: Any = None, **keywords: Any) -> None:
        FormulaModel.__init__(self, formula, **keywords)
        parse_kernel(self.kernel, self.kernels)
        if self.outcome_family.has_classes:
            raise InputError(
                f"A GP has one function, and the {self.outcome_family.name} family needs one for "
                "each class. Use Regression, with a formula such as 'y ~ gp(x, z)'."
            )

    @property
    def title(self) -> str:
        return f"Gaussian process: {', '.join(self.formulas)}, kernel {self.kernel}"

    def _terms(
        self, setting: Setting, penalty: Penalty, factor: Array | None = None
    ) -> tuple[Setting, tuple[Term, ...]]:
        if setting.stated.prefix:
            return super()._terms(setting, penalty)
        design, zero = setting.design, make_prior(FIXED, 0)
        if design.curves:
            raise InputError(
                f"A GP's formula lists its inputs. For {design.curves[0].call.label} beside other "
                "terms, use Regression."
            )
        prior = setting.stated.first("intercept") if design.has_intercept else zero
        prior = prior or make_prior(
            "Normal", setting.centre, WIDTH * (setting.variation or setting.spread)
        )
        process, unit = (
            settle_process("", design.coding, self.kernel, setting),
            setting.variation or 1.0,
        )
        terms: list[Term] = [
            replace(process, fixed_level=prior.values[0] if prior.is_fixed else 0.0)
        ]
        if prior.name not in ("Normal", "Flat", FIXED):
            terms.insert(0, Level((Parameter("intercept", prior),), setting.centre, unit))
            prior = zero
        if self.terms:
            terms.append(Bases.settle(self.terms, setting))
        linear = Linear(
            design.coding.emptied(),
            not isinstance(terms[0], Level),
            (prior,),
            (False,),
            unit,
            Centres.none(0),
        )
        return setting, (linear, *terms, *([Groups.settle(setting)] if design.groups else []))

    def _constant(self, own: Any, setting: Setting) -> Constant:
        zero, noise = make_prior(FIXED, 0), setting.noise
        if self.outcome_family.is_gaussian and zero in (
            setting.stated.first(str(noise)),
            setting.stated.first(f"{noise}^2"),
        ):
            return Constant((Parameter(own.name, zero),), 0.0)
        constant = super()._constant(own, setting)
        return replace(constant, start=constant.start / 3) if own.name == noise else constant

    def _check(self, model: Additive) -> None:
        require_a_function(model)
