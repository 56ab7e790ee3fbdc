"""The log density on sufficient statistics. One graph serves any classes and features."""

from collections.abc import Mapping

from bayescheck.core.arrays import Tensor


def graph(_: str, point: Tensor, data: Mapping[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The point holds each simplex's logits but its last, then every log σ², then every μ.

    As in PyMC, a simplex's logits sum to zero, and the log Jacobian is log size + Σ log p.
    """
    import pytensor.tensor as pt

    logits, normals = data["simplex_of_logit"].shape[0], data["seen"].shape[0]
    free, log_variance = point[:logits], point[logits : logits + normals]
    mu = point[logits + normals :]
    nothing, simplex = pt.zeros_like(data["log_sizes"]), data["simplex_of_cell"]
    last = -pt.inc_subtensor(nothing[data["simplex_of_logit"]], free)
    cells = pt.concatenate([free, last])[data["source_of_cell"]]
    log_p = cells - pt.log(pt.inc_subtensor(nothing[simplex], pt.exp(cells)))[simplex]

    squares = data["squares"] + data["seen"] * pt.square(mu - data["means"])
    squares += data["strength"] * pt.square(mu - data["mean"]) + 2 * data["rate"]
    powers = data["shape"] + 1 + (data["seen"] + 1) / 2 - data["jacobian"]
    log_density = (
        data["constant"]
        + data["jacobian"] * pt.sum(data["log_sizes"])
        + pt.sum((data["concentration"] - 1 + data["counts"] + data["jacobian"]) * log_p)
        - pt.sum(powers * log_variance + squares * pt.exp(-log_variance) / 2)
    )
    return log_density, [point, pt.exp(log_p), mu, pt.exp(log_variance / 2)]
