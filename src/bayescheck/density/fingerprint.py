"""Knowing a user's graph again before it is optimised, which takes most of a small warm fit."""

import inspect
import io
import pickle
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from bayescheck.core.arrays import Tensor
from bayescheck.density.cache import cache_key

# Their code changes only with their versions. A user's own operation may change at any time.
LIBRARIES = frozenset({"builtins", "copyreg", "numpy", "scipy", "pytensor", "pymc"})
IDLE_TAGS = frozenset({"trace", "test_value"})


class _Describer(pickle.Pickler):
    """A pickle is a whole account of an object, but for code, which it only names."""

    def persistent_id(self, part: Any) -> str | None:
        if isinstance(part, Variable):
            raise pickle.PicklingError("An operation holds a graph of its own.")
        if inspect.isclass(part) or inspect.isfunction(part):
            package = str(part.__module__).partition(".")[0]
            if package == "bayescheck":
                return cache_key(part)
            if package not in LIBRARIES:
                raise pickle.PicklingError("An operation is a user's own.")
        return None


def fingerprint(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> str | None:
    """A digest of every operation, type, hint and constant, and of how they are joined.

    None for a graph that cannot be described in full.
    """
    places = {variable: at for at, variable in enumerate(inputs)}

    def source(variable: Tensor) -> Any:
        return (
            (variable.type, variable.data) if isinstance(variable, Constant) else places[variable]
        )

    def kind(variable: Tensor) -> Any:
        return variable.type, [
            pair for pair in vars(variable.tag).items() if pair[0] not in IDLE_TAGS
        ]

    describer = _Describer(account := io.BytesIO())
    # With its memo, a pickle would depend on which equal objects happen to be the same one.
    describer.fast = True
    try:
        parts = [*map(kind, inputs)]
        for node in toposort(outputs):
            parts.append((node.op, [*map(source, node.inputs)], [*map(kind, node.outputs)]))
            places |= {variable: len(places) + at for at, variable in enumerate(node.outputs)}
        describer.dump((parts, [*map(source, outputs)]))
    except (pickle.PicklingError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return None
    return sha256(account.getvalue()).hexdigest()
