"""What the methods of one run share: compiled densities, a map of the posterior, and the clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np

from bayescheck import clock
from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint
from bayescheck.core.target import Target
from bayescheck.core.verdict import Verdict
from bayescheck.methods.climbing import rewhiten
from bayescheck.methods.gaussian import Gaussian, matched_draws
from bayescheck.methods.particles import Path
from bayescheck.methods.search import survey
from bayescheck.methods.stretching import long_tails
from bayescheck.methods.tempering import PARTICLES, RUNS, Tempered, temper
from bayescheck.methods.terrain import DENSE_LIMIT, Terrain

if TYPE_CHECKING:
    from bayescheck.density.density import Density


class Workspace:
    """Each part is made when first needed, from its own random stream.

    A method's draws therefore do not depend on which other methods ran.
    """

    def __init__(self, target: Target, seed: int, deadline: float | None = None) -> None:
        self.target, self.seed, self.deadline = target, seed, deadline
        self.setup_seconds = 0.0
        self._tempered_mass = -np.inf
        self.has_strays = False
        """Whether any chain has settled away from the rest. No later method may forget that."""

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Compiling and loading libraries, which would make whichever method is first look slow."""
        started = time.perf_counter()
        yield
        self.setup_seconds += time.perf_counter() - started

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, crc32(purpose.encode())])

    def check_time(self) -> None:
        with clock.until(self.deadline):
            clock.check_time()

    def compile(self, blueprint: Blueprint) -> "Density":
        with self.setting_up():
            # Imported here so that `exact` never pays for numba, PyTensor and ArviZ.
            import arviz_stats.base  # noqa: F401

            from bayescheck.density.density import Density

            return Density(blueprint)

    @cached_property
    def _plain_blueprint(self) -> Blueprint:
        return self.target.plain()

    @property
    def plain_dimension(self) -> int:
        """Known before anything is compiled, so that a limit on it refuses quickly."""
        return len(self._plain_blueprint.start) - self._plain_blueprint.conditional

    @cached_property
    def plain(self) -> "Density":
        """Over the plain model's unconstrained variables, where approximations are defined."""
        return self.compile(self._plain_blueprint)

    @cached_property
    def fast(self) -> "Density":
        """Over the easiest coordinates, for methods whose answer does not depend on them."""
        started = time.perf_counter()
        blueprint = self.target.fast()
        if blueprint is not None and blueprint.is_arbitrary:
            # Rewriting a user's model is mostly compiling it.
            self.setup_seconds += time.perf_counter() - started
        return self.plain if blueprint is None else self.compile(blueprint)

    @cached_property
    def terrain(self) -> Terrain:
        """Of the fast density."""
        return survey(self.fast, self.fast.blueprint, self.rng("terrain"))

    @cached_property
    def long_tails(self) -> Array:
        """Of the main mode, along each of the fast coordinates."""
        terrain = self.terrain
        if self.fast.blueprint.scatter is None or not terrain.main.is_dense:
            return np.zeros(terrain.main.dimension)
        return long_tails(terrain.symmetries.restrict(self.fast), terrain.main)

    @cached_property
    def tempered(self) -> Tempered:
        """By `smc` with its defaults: its result, and the second opinion of the other methods."""
        return self.temper(RUNS, PARTICLES, self.rng("tempering"))

    def temper(self, runs: int, particles: int, rng: np.random.Generator) -> Tempered:
        terrain = self.terrain
        path = Path(terrain.symmetries.restrict(self.fast), terrain.diffuse)
        known, scanned = [b.gaussian for b in terrain.basins], self.fast.blueprint.modes is not None
        tempered = temper(path, runs, particles, known, rng, are_certain=scanned)
        self._tempered_mass = tempered.log_evidence - terrain.symmetries.log_copies
        return tempered

    @property
    def log_mass(self) -> float:
        """Of the symmetries' domain, by the search, or by tempering if that has found more."""
        return max(self.terrain.log_mass, self._tempered_mass)

    def coverage(self, points: Array) -> tuple[Verdict, ...]:
        """Whether chains, in the fast coordinates, went wherever the terrain shows mass."""
        rng, shown = self.rng("coverage"), self.target.layout.continuous_columns
        return self.terrain.coverage(points, lambda at: self.fast.values(at, rng)[:, shown])

    def plain_guesses(self, *, dense: bool) -> list[Gaussian]:
        """Where to start in the plain coordinates. The first has about the posterior's spread."""
        main, size, rng = self.terrain.main, self.plain.dimension, self.rng("plain guess")
        if self.fast is self.plain:
            return [Gaussian(main.mean, main.matrix) if dense else main]
        dense = dense or size <= DENSE_LIMIT
        z = matched_draws(4 * size * dense + 256, main.dimension, rng)
        points = self.fast.outputs(main.push(z), rng)[:, :size]
        spread = Gaussian.of(points[np.isfinite(points).all(axis=1)], dense=dense)
        # On a curved ridge the mean of the draws lies off the ridge, but this point is on it.
        centred = spread.moved(self.fast.outputs(main.mean[None])[0, :size])
        return [spread, rewhiten(self.plain, centred)[0] if dense else centred]
