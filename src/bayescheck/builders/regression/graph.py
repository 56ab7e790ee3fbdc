"""The graph of a regression's log density, with its change of variables.

Given the scalars θ, Gaussian pseudo-observations give the latent vector a conditional mean m(θ)
and precision LLᵀ(θ). A point holds z, with latent = m + L⁻ᵀz, and the density gains -log det L.
That is exact whatever the pseudo-observations are; good ones leave z standard normal, which
removes the funnels between scales and what they govern. With none, z is the plain model's point.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from bayescheck.builders.regression.ties import Tie, multiplier
from bayescheck.builders.tape import Form, Tape
from bayescheck.core.arrays import Tensor
from bayescheck.core.distributions import DISTRIBUTIONS
from bayescheck.families import FAMILIES

type Role = Literal["main", "joint", "apart"]
"""How a grouping factor's effects are conditioned.

The main factor's, level by level on the joint block. A small factor's, inside that block with
the weights. A second large factor's, on the scalars alone.
"""


class Structure(NamedTuple):
    family: str
    compressed: bool
    scalar_names: tuple[str, ...]
    scalars: tuple[Form, ...]
    tie: Tie | None
    blocks: tuple[tuple[Form, bool], ...]
    joint: bool
    """Whether the weights' precision is factorised at each point, or diagonal in a fixed basis."""
    factors: tuple[tuple[int, Role], ...]
    """Each grouping factor's number of effects, and its role."""


def graph(
    structure: Structure, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    import pytensor.tensor as pt

    tape = Tape(point, data)
    values = tape.scalars(structure.scalars)
    scalars = dict(zip(structure.scalar_names, values, strict=False))
    group_sds = iter(values[len(scalars) :])
    sds = [[next(group_sds) for _ in range(effects)] for effects, _ in structure.factors]
    stretch = multiplier(structure.tie, scalars)
    local = []
    if structure.tie == "horseshoe":
        tape.plain.append(free := tape.take(data["tied"].shape[0]))
        local.append(tape.prior("HalfCauchy", {"beta": 1.0}, free))
        stretch = pt.ones_like(data["floor"])[data["tied"]].set(
            multiplier("horseshoe", scalars, *local)
        )

    free, effects = _change_variables(structure, tape, scalars, stretch, sds)
    weights = _weights(structure, tape, free, stretch)
    for factor, factor_sds in zip(effects, sds, strict=True):
        for effect, sd in zip(factor, factor_sds, strict=True):
            tape.prior("Normal", {"sigma": sd}, effect)
            tape.plain.append(effect / sd)
    _observe(structure, tape, weights, effects, scalars)
    return tape.log_density, [*tape.plain, *local, weights, *(e for f in effects for e in f)]


def _weights(structure: Structure, tape: Tape, free: Tensor, stretch: Any) -> Tensor:
    """Add each block's prior, and return the weights on their supports."""
    import pytensor.tensor as pt

    weights, start = [], 0
    for at, (form, tied) in enumerate(structure.blocks):
        part = slice(start, start := start + tape.data[f"block{at}.size"])
        keywords = tape.keywords(f"block{at}", form)
        non_centred = tied and structure.tie == "horseshoe"
        if tied and (width := DISTRIBUTIONS[form.distribution].width):
            keywords[width] = keywords[width] * (stretch[part] if non_centred else stretch)
        weights.append(tape.prior(form.distribution, keywords, free[part]))
        if form.distribution == "Laplace":
            _round_the_kinks(tape, (free[part] - keywords["mu"]) / keywords["b"])
        tape.plain.append(free[part] / keywords["sigma"] if non_centred else free[part])
    return pt.concatenate(weights) if weights else free


def _round_the_kinks(tape: Tape, standard: Tensor) -> None:
    """Within data["rounding"] widths of a kink, give Huber's gradient; the density is unchanged.

    Leapfrog steps are reversible and keep volume under any force, and NUTS weighs points by the
    true density, so its draws stay exact. A force with no jumps lets it take longer steps.
    """
    import pytensor.tensor as pt
    from pytensor.gradient import disconnected_grad

    rounding = tape.data["rounding"]
    gap = -pt.square(pt.maximum(rounding - pt.abs(standard), 0)) / (2 * rounding + 1e-300)
    tape.add(gap - disconnected_grad(gap))


def _observe(
    structure: Structure,
    tape: Tape,
    weights: Tensor,
    effects: list[list[Tensor]],
    scalars: Mapping[str, Tensor],
) -> None:
    data, family = tape.data, FAMILIES[structure.family]
    classes = family.has_classes

    def by_class(vector: Tensor) -> Tensor:
        return vector.reshape((-1, data["width"])) if classes else vector

    def by_row(column: Tensor) -> Tensor:
        return column[:, None] if classes else column

    eta = data["columns"].T @ by_class(weights) + by_row(data["offset"])
    for at, factor in enumerate(effects):
        for which, effect in enumerate(factor):
            slope = by_row(data[f"factor{at}.columns"][which])
            eta = eta + slope * by_class(effect)[data[f"factor{at}.level"]]
    if structure.compressed:
        tape.observe_residuals(data["y"] - eta, scalars["sigma"])
    else:
        tape.observe(family.name, eta, {name: scalars[name] for name in family.parameter_names})


def _change_variables(
    structure: Structure,
    tape: Tape,
    scalars: Mapping[str, Tensor],
    stretch: Any,
    sds: list[list[Tensor]],
) -> tuple[Tensor, list[list[Tensor]]]:
    """From z to the unconstrained weights, and to each factor's effects."""
    import pytensor.tensor as pt

    data = tape.data
    noise = scalars["sigma"] ** -2 if "sigma" in scalars else 1.0
    prior_precision = data["prior_precision"] / stretch**2 + data["floor"]
    prior_pull = data["prior_pull"] / stretch**2
    z = tape.take(data["floor"].shape[0])
    factors = [
        _Factor(tape, at, role, sds[at], noise) for at, (_, role) in enumerate(structure.factors)
    ]
    if not structure.joint:
        precision = data["gram"] * noise + prior_precision
        rotated = (data["pull"] * noise + prior_pull) / precision + z / pt.sqrt(precision)
        tape.add(data["jacobian"] * (data["log_det_basis"] - pt.log(precision).sum() / 2))
        block = data["origin"] + data["basis"] @ rotated
        return block, [factor.effects(block) for factor in factors]

    inside = [factor for factor in factors if factor.role == "joint"]
    parts = [(z, prior_precision, prior_pull)] + [
        (level_z, pt.ones_like(level_z) / sd**2, pt.zeros_like(level_z))
        for factor in inside
        for level_z, sd in zip(factor.z, factor.sds, strict=True)
    ]
    block_z, diagonal, pull = (pt.concatenate(part) for part in zip(*parts, strict=True))
    precision, pull = data["gram"] * noise + pt.diag(diagonal), data["pull"] * noise + pull
    for factor in factors:
        if factor.role == "main":
            # Integrating the main factor out leaves the block its Schur complement.
            for cross, level_pull in zip(factor.cross, factor.pull, strict=True):
                precision, pull = precision - cross.T @ cross, pull - cross.T @ level_pull
    root = pt.linalg.cholesky(precision)
    whitened = pt.linalg.solve_triangular(root, pull, lower=True, b_ndim=1) + block_z
    block = pt.linalg.solve_triangular(root.T, whitened, lower=False, b_ndim=1)
    tape.add(-data["jacobian"] * pt.log(pt.diagonal(root)))

    start = z.shape[0]
    effects = [
        [block[start : (start := start + level_z.shape[0])] for level_z in factor.z]
        if factor.role == "joint"
        else factor.effects(block)
        for factor in factors
    ]
    return block[: z.shape[0]], effects


class _Factor:
    """One grouping factor. Each level has a small precision matrix, factorised entry by entry."""

    def __init__(self, tape: Tape, at: int, role: Role, sds: list[Tensor], noise: Any) -> None:
        import pytensor.tensor as pt

        data, self.role, self.sds = tape.data, role, sds
        self.z = [tape.take(data[f"factor{at}.size"]) for _ in sds]
        self.root: dict[tuple[int, int], Tensor] = {}
        self.pull: list[Tensor] = []
        self.cross: list[Tensor] = []
        if role == "joint":
            return
        root = self.root
        for row, sd in enumerate(sds):
            for column in range(row + 1):
                entry = data[f"factor{at}.gram"][row, column] * noise
                entry -= sum(root[row, k] * root[column, k] for k in range(column))
                root[row, column] = (
                    pt.sqrt(entry + sd**-2) if row == column else entry / root[column, column]
                )
            tape.add(-data["jacobian"] * pt.log(root[row, row]))
            pull = data[f"factor{at}.pull"][row] * noise
            pull -= sum(root[row, k] * self.pull[k] for k in range(row))
            self.pull.append(pull / root[row, row])
            if role == "main":
                cross = data[f"factor{at}.cross"][row] * noise
                cross -= sum(root[row, k][:, None] * self.cross[k] for k in range(row))
                self.cross.append(cross / root[row, row][:, None])

    def effects(self, block: Tensor) -> list[Tensor]:
        solved: dict[int, Tensor] = {}
        for row in reversed(range(len(self.sds))):
            whitened = self.pull[row] + self.z[row]
            if self.cross:
                whitened -= self.cross[row] @ block
            whitened -= sum(self.root[later, row] * solved[later] for later in solved)
            solved[row] = whitened / self.root[row, row]
        return [solved[row] for row in sorted(solved)]
