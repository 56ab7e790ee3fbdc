"""A compiled log density, evaluated on batches of points or handed to nutpie."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import log, pi
from typing import Any

import numpy as np

from bayescheck.clock import check_time, interruptible
from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint
from bayescheck.cores import available_cores
from bayescheck.density.faults import guard_compiling
from bayescheck.density.kernel import array_table, kernel_for
from bayescheck.density.native import batch_loop, nutpie_callbacks, whitening_plan
from bayescheck.density.solver import solver_table

guard_compiling()

# Starting threads costs about a tenth of this.
SECONDS_WORTH_THREADS = 2e-3
# Between pieces, Ctrl-C and the time limit get their turn.
SECONDS_A_PIECE = 0.2
NUMBERS_A_PIECE = 2_000_000


class _Data:
    """Arrays laid out for a kernel, and how long a point takes on them."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        self.table = array_table(self.arrays)
        self.seconds_a_point = 0.0


class Density:
    """A blueprint's density, with its conditional coordinates integrated out."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.size = len(blueprint.start)
        self.dimension = self.size - blueprint.conditional
        # Ctrl-C in the compiling thread would wait for LLVM, and be lost in one of its callbacks.
        arrays = interruptible(self._compile)
        self._whole = _Data(arrays)
        self._lean = _Data(self._whole.arrays)
        self._leapfrog = _Data({**self._whole.arrays, **blueprint.for_leapfrog})

    def _compile(self) -> Mapping[str, Array]:
        arrays = self.blueprint.arrays
        if self.blueprint.change is not None:
            table, self._plan = solver_table(self.blueprint.change)
            arrays = {**arrays, "solver": table}
        self._kernel = kernel_for(replace(self.blueprint, arrays=arrays))
        self._loop, self._callbacks = batch_loop(), nutpie_callbacks()
        return arrays

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Log densities and gradients. Where either is not finite they are -inf and zero."""
        heights, gradients, _ = self._run(points, 0)
        heights += self.blueprint.conditional * log(2 * pi) / 2
        failed = ~(np.isfinite(heights) & np.isfinite(gradients).all(axis=1))
        heights[failed], gradients[failed] = -np.inf, 0.0
        return heights, gradients

    def outputs(self, points: Array, rng: np.random.Generator | None = None) -> Array:
        """The graph's outputs. Conditional coordinates are drawn, or without `rng` left at zero."""
        outputs = self._run(points, self.blueprint.output_size, rng)[2]
        return self.blueprint.complete(outputs) if self.blueprint.complete else outputs

    def values(self, points: Array, rng: np.random.Generator | None = None) -> Array:
        """The points as values in the target's layout."""
        return self.blueprint.finish(self.outputs(points, rng))

    def for_nutpie(self, shift: Array, factor: Array, start: Callable[[int], Array]) -> Any:
        """The density of z, where point = shift + factor·z, on nutpie's native path."""
        from nutpie.compile_pymc import CompiledPyMCModel

        shift, factor = np.ascontiguousarray(shift), np.ascontiguousarray(factor)
        log_density, store = self._callbacks
        shape = (self.dimension,)
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=log_density,
            compiled_expand_func=store,
            initial_point_func=start,
            # The plan holds only addresses, so what they point to must live as long as the model.
            shared_data={"density": self, "shift": shift, "factor": factor},
            shared_var_keys={},
            user_data=whitening_plan(
                self._kernel.address, self._leapfrog.table, self.size, shift, factor
            ),
            n_expanded=self.dimension,
            shape_info=(["z"], [slice(0, self.dimension)], [shape]),
            logp_func=None,
            expand_func=None,
            _n_dim=self.dimension,
            _shapes={"z": shape},
            _coords={},
        )

    def _run(
        self, points: Array, output_size: int, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Array]:
        count, free = len(points), self.dimension
        heights, outputs = np.empty(count), np.full((count, output_size), np.nan)
        gradients = np.empty((0 if output_size else count, free))
        data, done = self._lean if output_size else self._whole, 0
        while done < count:
            check_time()
            by_time = SECONDS_A_PIECE / data.seconds_a_point if data.seconds_a_point else 1
            end = min(count, done + 1 + int(min(by_time, NUMBERS_A_PIECE // self.size)))
            whole = np.zeros((end - done, self.size))
            whole[:, :free] = points[done:end]
            if rng is not None:
                whole[:, free:] = rng.standard_normal((end - done, self.size - free))
            slopes = np.empty_like(whole)
            self._share_out(data, (whole, heights[done:end], slopes, outputs[done:end]))
            if not output_size:
                gradients[done:end] = slopes[:, :free]
            done = end
        return heights, gradients, outputs

    def _share_out(self, data: _Data, arrays: tuple[Array, ...]) -> None:
        count, addresses = len(arrays[0]), (self._kernel.address, data.table.ctypes.data)
        worthwhile = count * data.seconds_a_point > SECONDS_WORTH_THREADS
        threads = min(available_cores(), count) if worthwhile else 1
        started = time.perf_counter()
        if threads == 1:
            self._loop(*addresses, *arrays)
        else:
            with ThreadPoolExecutor(threads) as pool:
                shares = zip(*(np.array_split(array, threads) for array in arrays), strict=True)
                list(pool.map(lambda share: self._loop(*addresses, *share), shares))
        data.seconds_a_point = (time.perf_counter() - started) * threads / count
