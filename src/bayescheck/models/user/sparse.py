"""A fixed sparse matrix in a user's graph, as the plain arrays that compiled code can take."""

from collections.abc import Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.sparse import SparseTensorType
from pytensor.sparse.math import Dot, StructuredDot

from bayescheck.core.arrays import Tensor
from bayescheck.models.user.interpreter import Interpreter, rebuilt


def is_sparse(variable: Tensor) -> bool:
    return isinstance(variable.type, SparseTensorType)


def with_dense_products(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Each product of a fixed sparse matrix with a dense one, as a sum over its entries.

    That compiles in a fraction of the time that sparse types take, and works on batches.
    """

    def rule(node: Apply, inputs: list[Tensor]) -> list[Tensor] | None:
        op = getattr(node.op, "core_op", node.op)
        is_product = isinstance(op, Dot | StructuredDot | pt.math.Dot) and node.outputs[0].ndim < 3
        if not is_product or sum(map(is_sparse, inputs)) != 1:
            return None
        on_left = is_sparse(inputs[0])
        matrix, dense = inputs if on_left else inputs[::-1]
        if not all(isinstance(v, Constant | SharedVariable) for v in graph_inputs([matrix])):
            return None
        (value,) = Interpreter([matrix])({})
        product = _times(value, dense) if on_left else _times(value.T, dense.T).T
        return [product.astype(node.outputs[0].dtype)]

    return rebuilt(outputs, rule)


def _times(matrix: Any, dense: Tensor) -> Tensor:
    entries = matrix.tocoo()
    rows, columns, weights = map(pytensor.shared, (entries.row, entries.col, entries.data))
    terms = pt.shape_padright(weights, dense.ndim - 1) * dense[columns]
    return pt.zeros((matrix.shape[0], *tuple(dense.shape)[1:]))[rows].inc(terms)
