"""The R of a tall matrix's QR factorisation, at close to the cost of MᵀM."""

import numpy as np

from bayescheck.clock import check_time

# A block of about this many cells stays in the processor's cache between steps.
BLOCK_CELLS = 100_000
# Cholesky of MᵀM loses κ²ε where QR loses κε, so up to here it costs about a digit more.
ONE_PASS_CONDITION = 20.0
# CholeskyQR2 is as accurate as Householder QR while κ²ε is well below 1 (Yamamoto et al., 2015).
TWO_PASS_CONDITION = 1e6


def triangular_factor(matrix: np.ndarray) -> np.ndarray:
    """Square upper-triangular R with RᵀR = MᵀM and no negative diagonal entry.

    If the first column is all ones, the others are centred first and the shift is put back into
    R's first row, so a column's distance from zero costs no digits.
    """
    matrix = np.asarray(matrix, dtype=float)
    rows, columns = matrix.shape
    shift = np.zeros(columns)
    if not matrix.size:
        return np.zeros((columns, columns))
    if (matrix[:, 0] == 1).all():
        # Any point amid the rows will do, so a few of them are enough.
        shift[1:] = matrix[:: 1 + rows // 1000, 1:].mean(axis=0)
    step = max(BLOCK_CELLS // columns, 8 * columns)
    blocks = [matrix[start : start + step] for start in range(0, rows, step)]
    factor = _by_cholesky(blocks, shift) if len(blocks) > 1 else None
    if factor is None:
        factor = _householder(np.vstack([_householder(block - shift) for block in blocks]))
    factor[0] += factor[0, 0] * shift
    return factor


def _householder(matrix: np.ndarray) -> np.ndarray:
    check_time()
    top = np.linalg.qr(matrix, mode="r")
    factor = np.zeros((matrix.shape[1], matrix.shape[1]))
    factor[: len(top)] = np.where(np.diag(top)[:, None] < 0, -top, top)
    return factor


def _by_cholesky(blocks: list[np.ndarray], shift: np.ndarray) -> np.ndarray | None:
    """None if the columns are too nearly dependent for it."""
    from scipy.linalg import blas, lapack

    gram = np.zeros((len(shift), len(shift)))
    with np.errstate(all="ignore"):
        for block in blocks:
            check_time()
            centred = block - shift
            gram += centred.T @ centred
    norms = np.sqrt(np.diag(gram))
    if not ((norms > 1e-140) & (norms < 1e140)).all():
        return None
    unit, failed = lapack.dpotrf(gram / np.outer(norms, norms))
    condition = np.inf if failed else np.linalg.cond(unit)
    if condition > TWO_PASS_CONDITION:
        return None
    factor = unit * norms
    if condition <= ONE_PASS_CONDITION:
        return factor
    gram[:] = 0
    for block in blocks:
        check_time()
        whitened = blas.dtrsm(1.0, factor, block - shift, side=1, overwrite_b=True)
        gram += whitened.T @ whitened
    return np.linalg.cholesky(gram, upper=True) @ factor
