"""The limit on anything that holds a matrix over all the parameters."""

from bayescheck.errors import Unavailable

# Even when asked for by name, a dense matrix of this side and its draws take over a gigabyte.
LARGEST_DENSE = 2000


def require_dense(dimension: int, limit: int = LARGEST_DENSE, otherwise: str = "use nuts") -> None:
    if dimension > limit:
        raise Unavailable(
            f"It needs a dense covariance over {dimension:,} parameters, above the limit of "
            f"{limit:,}; {otherwise}."
        )
