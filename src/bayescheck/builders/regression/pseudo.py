"""The pseudo-observations of a regression's change of variables, as the arrays that `graph` reads.

About the pilot x₀ the log likelihood is -xᵀHx/2 + bᵀx, with b = Hx₀ + gradient. H is the "gram"
and b the "pull". Where the family has a sigma, both are stored for sigma = 1.
"""

import numpy as np
from scipy import sparse

from bayescheck.builders.latent import factorise, inverse_root
from bayescheck.builders.regression.graph import Structure
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.pilot import Pilot
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.arrays import Array


def blank_change(linear: Linear, structure: Structure) -> dict[str, Array]:
    """No pseudo-observations, which leaves the plain model's coordinates."""
    prior, width = linear.prior, linear.width
    size = len(prior.free) * width
    non_centred = np.repeat(np.array(prior.tied)[prior.free], width) & (prior.tie == "horseshoe")
    arrays = {
        "prior_precision": np.repeat(prior.normal_stand_in[1], width) * non_centred,
        "prior_pull": np.zeros(size),
        "floor": 1.0 - non_centred,
    }
    block, factors = _positions(linear, structure)
    if structure.joint:
        arrays |= {"gram": np.zeros((len(block), len(block))), "pull": np.zeros(len(block))}
    else:
        arrays |= {key: np.zeros(size) for key in ("gram", "pull", "origin")}
        arrays |= {"basis": np.eye(size), "log_det_basis": np.array(0.0)}
    for at, ((effects, role), positions) in enumerate(zip(structure.factors, factors, strict=True)):
        if role != "joint":
            arrays[f"factor{at}.gram"] = np.zeros((effects, *positions.shape))
            arrays[f"factor{at}.pull"] = np.zeros(positions.shape)
        if role == "main":
            arrays[f"factor{at}.cross"] = np.zeros((*positions.shape, len(block)))
    return arrays


def fitted_change(linear: Linear, structure: Structure, pilot: Pilot) -> dict[str, Array]:
    prior, width, expansion = linear.prior, linear.width, pilot.expansion
    size, variance = len(prior.free) * width, pilot.scalars.get("sigma", 1.0) ** 2
    arrays = {"floor": np.zeros(size)}
    if not structure.joint:
        arrays |= _diagonal_in_a_basis(linear, pilot)
        if not structure.factors:
            return arrays
    gram = sparse.coo_array(expansion.information * variance)
    block, factors = _positions(linear, structure)
    # Ties between classes, and with a factor that stands apart, are left to the sampler.
    team = np.arange(gram.shape[0]) % width
    for at, (_, role) in enumerate(structure.factors):
        if role == "apart":
            team[factors[at]] += width * (at + 1)
    gram.data[team[gram.row] != team[gram.col]] = 0
    gram = gram.tocsr()
    pull = gram @ expansion.weights + expansion.gradient * variance
    if structure.joint:
        mean, precision = (np.repeat(part, width) for part in prior.normal_stand_in)
        arrays |= {"gram": gram[block][:, block].toarray(), "pull": pull[block]}
        arrays |= {"prior_precision": precision, "prior_pull": precision * mean}
    for at, ((_, role), positions) in enumerate(zip(structure.factors, factors, strict=True)):
        if role != "joint":
            within = [[gram[row, column] for column in positions] for row in positions]
            arrays |= {f"factor{at}.gram": np.array(within), f"factor{at}.pull": pull[positions]}
        if role == "main":
            cross = np.array([gram[row][:, block].toarray() for row in positions])
            if prior.is_bounded:
                # The block then holds transformed weights, in which the effects are not linear.
                arrays[f"factor{at}.pull"] -= cross @ expansion.weights[block]
                cross[:] = 0
            arrays[f"factor{at}.cross"] = cross
    return arrays


def _positions(linear: Linear, structure: Structure) -> tuple[Array, list[Array]]:
    """In the latent vector: the joint block, and each factor as (effects, levels × classes)."""
    start = len(linear.prior.free) * linear.width
    block, factors = [np.arange(start)], []
    for group, (effects, role) in zip(linear.design.groups, structure.factors, strict=True):
        end = start + effects * len(group.levels) * linear.width
        factors.append(np.arange(start, end).reshape(effects, -1))
        if role == "joint":
            block.append(factors[-1].ravel())
        start = end
    return np.concatenate(block), factors


def _diagonal_in_a_basis(linear: Linear, pilot: Pilot) -> dict[str, Array]:
    """A basis in which the data's precision and the prior's are both diagonal.

    The conditional precision is then diagonal for every sigma and scale. Priors that the tie
    does not stretch are counted with the data.
    """
    prior, expansion = linear.prior, pilot.expansion
    size = len(prior.free) * linear.width
    mean, precision = linear.latent_prior(pilot.scalars)
    gram, origin = expansion.information, expansion.weights[:size]
    if sparse.issparse(gram):
        solve, _ = factorise(gram[size:, size:], precision[size:])
        cross = gram[size:, :size].toarray()
        gram = gram[:size, :size].toarray() - cross.T @ solve(cross)
    mean, precision = mean[:size], precision[:size]
    basis, log_determinant = inverse_root(gram + np.diag(precision))
    if prior.is_bounded:
        return _scaled_only(linear, origin, np.linalg.norm(basis, axis=1))
    stretched = np.repeat(np.array(prior.tied)[prior.free], linear.width) | (prior.tie is None)
    share = np.zeros(size)
    if prior.tie == "horseshoe":
        # Each weight has a scale of its own, so no rotation serves them all.
        total = np.diag(gram) + precision
        basis, log_determinant = np.diag(total**-0.5), np.log(total).sum()
        share = precision * stretched / total
    elif prior.free_scalars:
        share, rotation = np.linalg.eigh(basis.T @ ((precision * stretched)[:, None] * basis))
        basis, share = basis @ rotation, np.clip(share, 0, 1)
    prior_gradient = precision * (mean - origin)
    variance = pilot.scalars.get("sigma", 1.0) ** 2
    stretch = np.square(multiplier(prior.tie, pilot.scalars))
    return {
        "basis": basis,
        "log_det_basis": np.array(-log_determinant / 2),
        "origin": origin,
        "gram": (1 - share) * variance,
        "pull": basis.T @ (expansion.gradient[:size] + prior_gradient * ~stretched) * variance,
        "prior_precision": share * stretch,
        "prior_pull": basis.T @ (prior_gradient * stretched) * stretch,
    }


def _scaled_only(linear: Linear, weights: Array, sds: Array) -> dict[str, Array]:
    """Centre and scale each transformed weight, and leave the rest to the methods' whitening."""
    origin, scales = [], []
    columns = np.repeat(linear.prior.free, linear.width)
    for column, weight, sd in zip(columns, weights, sds, strict=True):
        prior = linear.prior.columns[column]
        lower, upper = prior.support
        step = min(sd, (upper - lower) / 4)
        inside = np.clip(weight, lower + step, upper - step)
        origin.append(prior.unconstrain(inside))
        scales.append(
            abs(prior.unconstrain(inside + step / 2) - prior.unconstrain(inside - step / 2))
        )
    return {
        "basis": np.diag(scales),
        "log_det_basis": np.array(np.log(scales).sum()),
        "origin": np.array(origin),
        "floor": np.ones(len(origin)),
        "prior_precision": np.zeros(len(origin)),
    }
