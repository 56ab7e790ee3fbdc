"""Running methods on one target, and judging each result."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from bayescheck.assess.model_checks import model_notes
from bayescheck.checks.chains import UNTRUSTED_ESS
from bayescheck.checks.reference import Reference, Sample
from bayescheck.checks.verdicts import Judgement, against, examine, uncorroborated
from bayescheck.clock import within
from bayescheck.core.estimate import Estimate
from bayescheck.core.result import interval_ends
from bayescheck.core.target import Target
from bayescheck.core.verdict import Tolerances, Verdict, worst
from bayescheck.errors import Failed, InputError, OutOfTime, Unavailable
from bayescheck.methods import Exact, Importance, Method
from bayescheck.methods.workspace import Workspace
from bayescheck.progress import progress
from bayescheck.workflow.choosing import Auto, Choice
from bayescheck.workflow.fit import Fit

MOST_REFINEMENTS = 3
# Past this, four times the draws and their working copies would take a gigabyte.
MANY_QUANTITIES = 1200
# Multiples of a method's draws, for when too few are its only fault; and the ESS to aim for.
LENGTHS, AIMED_ESS = (16, 64), 600
# Draws that raise a tiny ESS by less than this factor will not be helped by more.
STALLED = 1.5
# The budget of a longer run: gradients; the same times the numbers that each reads, with a
# coordinate counted as so many; and coordinates held before thinning.
MOST_GRADIENTS, MOST_WORK, COST_OF_A_COORDINATE, MOST_UNTHINNED = 8e6, 4e10, 20, 6e7
# With fewer effective draws, unreliable weights cannot even show that an approximation is off.
LEAST_TELLING_ESS = 100
# 4 GB. A sampler's statistics take about as much as 20 numbers a draw.
MOST_DRAWN_NUMBERS, STATISTICS_A_DRAW = 500_000_000, 20


@dataclass(frozen=True)
class Settings:
    seed: int
    level: float
    tolerances: Tolerances
    deadline: float | None

    @classmethod
    def of(
        cls,
        seed: int | None = None,
        level: float = 0.95,
        tolerances: Tolerances | Mapping[str, float] | None = None,
        time_limit: float | None = None,
    ) -> "Settings":
        """Check what the user gave, draw a seed if there is none, and start the clock."""
        interval_ends(level)
        if seed is not None and (not isinstance(seed, Integral) or seed < 0):
            raise InputError(f"The seed must be a whole number from 0 up, not {seed!r}.")
        if time_limit is not None and not time_limit > 0:
            raise InputError(
                f"The time limit must be a positive number of seconds, not {time_limit}."
            )
        return cls(
            secrets.randbelow(2**31) if seed is None else int(seed),
            level,
            tolerances if isinstance(tolerances, Tolerances) else Tolerances(**(tolerances or {})),
            None if time_limit is None else time.monotonic() + time_limit,
        )


@dataclass(frozen=True)
class Attempt:
    method: Method
    sample: Sample | None
    judgement: Judgement
    seconds: float

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict


class Run:
    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.settings = target, settings
        self.workspace = Workspace(target, settings.seed, settings.deadline)

    def attempt(self, method: Choice) -> Attempt:
        """The method's result with what it shows on its own. Only bad input and Ctrl-C escape."""
        if isinstance(method, Auto):
            return self._cheapest_trusted(method)
        attempt, times = self._once(method), 1
        if method.with_more_draws(self._longer) is None:
            return attempt
        while attempt.judgement.wants_draws and (more := self._next_length(attempt, times)):
            if (again := self._with_more_draws(attempt, method, times := more)) is None:
                break
            is_stalled = _least_ess(again) < min(STALLED * _least_ess(attempt), UNTRUSTED_ESS)
            attempt = again
            if is_stalled:
                break
        return attempt

    @property
    def _longer(self) -> int:
        return 2 if self.target.layout.size > MANY_QUANTITIES else 4

    def _next_length(self, attempt: Attempt, times: int) -> int | None:
        """The multiple of the first run's draws to try next, if the budget has room for one."""
        assert attempt.sample is not None
        estimate, density = attempt.sample.estimate, self.workspace.fast
        gradients = (estimate.diagnostics.get("gradients_per_draw") or np.inf) * len(estimate.draws)
        cost = density.blueprint.data_size + COST_OF_A_COORDINATE * density.dimension
        room = times * min(MOST_GRADIENTS, MOST_WORK / cost) / gradients
        room = min(room, attempt.method.longest, MOST_UNTHINNED / (4000 * density.dimension))
        # Among many quantities, one R-hat passes 1.01 by chance, so one longer run is always due.
        room = max(room, self._longer * (attempt.verdict == "caution"))
        lengths = [length for length in (self._longer, *LENGTHS) if times < length <= room]
        # A tiny ESS may never grow, so a leap is kept to the shorter lengths until it has.
        lengths = [length for length in lengths if length <= LENGTHS[0] * times]
        enough = (n for n in lengths if n / times * _least_ess(attempt) > AIMED_ESS)
        return next(enough, max(lengths, default=None))

    def _with_more_draws(self, attempt: Attempt, method: Method, times: int) -> Attempt | None:
        assert attempt.sample is not None
        if (longer := method.with_more_draws(times)) is None:
            return None
        again = self._once(longer.after(attempt.sample.estimate))
        if again.sample is None:
            return None
        return replace(again, seconds=again.seconds + attempt.seconds)

    def _once(self, method: Method) -> Attempt:
        started, sample = self._clock(), None
        try:
            self._require_room(method)
            work = partial(method.run, self.workspace, self.workspace.rng(repr(method)))
            with progress(f"Fitting by {method.name}"):
                estimate = within(self.settings.deadline, work)
            sample, judgement = examine(self.target, estimate)
        except InputError:
            raise
        except Unavailable as reason:
            judgement = Judgement(Verdict("unavailable", str(reason)))
        except Failed as reason:
            judgement = Judgement(Verdict("failed", str(reason)))
        except Exception as error:
            # One method's fault must not lose the others' results.
            detail = f"{type(error).__name__}: {error}".partition("\n")[0]
            judgement = Judgement(
                Verdict("failed", f"It stopped with {detail}; use another method.")
            )
        sample = None if judgement.verdict == "failed" else sample
        return Attempt(method, sample, judgement, self._clock() - started)

    def _require_room(self, method: Method) -> None:
        draws = getattr(method, "draws", 1) * getattr(method, "chains", 1)
        size = len(self.target.layout.labels)
        if isinstance(method, Exact) and "draws" not in method.model_fields_set:
            return
        if draws > (most := MOST_DRAWN_NUMBERS // (size + STATISTICS_A_DRAW)):
            raise Unavailable(
                f"{draws:,} draws of {size:,} values would take over 4 GB; ask for {most:,} at "
                "most, over all chains."
            )

    def _clock(self) -> float:
        return time.perf_counter() - self.workspace.setup_seconds

    def _cheapest_trusted(self, auto: Auto) -> Attempt:
        attempts: list[Attempt] = []
        results: dict[str, Estimate] = {}
        for method in auto.candidates(self.target, results):
            attempts.append(latest := self.attempt(method))
            if latest.sample is not None:
                results[method.name] = latest.sample.estimate
            if latest.judgement.is_final:
                break
        best = min(reversed(attempts), key=lambda attempt: attempt.verdict.rank)
        if best.sample is not None and best.verdict != "trusted":
            tried = ", ".join(
                dict.fromkeys(attempt.method.name for attempt in attempts if attempt.sample)
            )
            reason = (
                f"None of the methods that auto tried ({tried}) passed; this is the best of them."
            )
            verdict = worst([best.verdict, Verdict(best.verdict, reason)])
            best = replace(best, judgement=replace(best.judgement, verdict=verdict))
        return replace(best, seconds=sum(attempt.seconds for attempt in attempts))

    def reference(self, attempt: Attempt, title: str) -> Reference:
        assert attempt.sample is not None
        return Reference.of(self.target, attempt.sample, title, self.workspace.rng("reference"))

    def judged(self, attempt: Attempt, reference: Reference | None) -> Attempt:
        """The final verdict. Where noise alone withholds trust, more draws are tried once."""
        if attempt.sample is None:
            return attempt
        started, tolerances = self._clock(), self.settings.tolerances
        if reference is not None:
            judgement = against(attempt.sample, attempt.judgement, reference, tolerances)
            noisy = judgement.grading is not None and judgement.grading.noisy
            if noisy and (again := self._with_more_draws(attempt, attempt.method, self._longer)):
                return self.judged(again, reference)
        elif attempt.sample.estimate.kind == "approximation":
            corrected, reliable = self._corrected
            judgement = uncorroborated(
                attempt.sample, attempt.judgement, corrected, tolerances, reliable=reliable
            )
        else:
            return attempt
        # Without a reference, the check is part of what the method costs its user.
        seconds = attempt.seconds + (self._clock() - started if reference is None else 0.0)
        return replace(attempt, judgement=judgement, seconds=seconds)

    @cached_property
    def _corrected(self) -> tuple[Reference | Verdict, bool]:
        attempt = self.attempt(Importance())
        if attempt.sample is None:
            return attempt.verdict, False
        if (attempt.sample.estimate.diagnostics["weight_ess"] or 0) < LEAST_TELLING_ESS:
            return Verdict("failed", "its weights fall on a handful of draws"), False
        reference = self.reference(attempt, "the importance-corrected result")
        return reference, attempt.judgement.is_final

    def to_fit(self, attempt: Attempt, *, noted: bool) -> Fit:
        """With `noted`, the fit also carries what its draws say of the model."""
        estimate = replace(attempt.sample.estimate, state=None) if attempt.sample else None
        grading, diagnostics = attempt.judgement.grading, attempt.judgement.diagnostics
        figures, findings = self.target.findings(estimate.draws) if estimate else ({}, ())
        notes = estimate.notes if estimate else ()
        if noted and estimate:
            notes = (*notes, *estimate.findings, *findings)
        fit = Fit(
            attempt.method.label,
            self.target,
            estimate,
            attempt.verdict,
            attempt.seconds,
            self.settings.seed,
            self.settings.level,
            {**diagnostics, **figures},
            grading.errors if grading else {},
            notes,
            attempt.method.stated(),
            self.workspace.setup_seconds,
        )
        return replace(fit, notes=(*fit.notes, *model_notes(fit))) if noted else fit


def _least_ess(attempt: Attempt) -> float:
    figures: Mapping[str, Any] = attempt.judgement.diagnostics
    return float(min(figures.get(key) or np.inf for key in ("ess_bulk_min", "ess_tail_min")))


def first_attempt(
    target: Target, method: Choice, settings: Settings, *, shared: bool
) -> tuple[Run, Attempt]:
    """Run a method, enlarging the target's own approximation for as long as the draws ask it.

    With `shared`, other methods will use the target even if this one did not need it.
    """
    seconds = 0.0
    for refinements_left in reversed(range(MOST_REFINEMENTS + 1)):
        run = Run(target, settings)
        attempt = run.attempt(method)
        seconds += attempt.seconds
        if attempt.sample is None or not refinements_left:
            break
        estimate = attempt.sample.estimate
        independent = estimate.exact is not None and not estimate.exact.shares_approximation
        if independent and not shared:
            break
        try:
            larger = within(settings.deadline, partial(target.refined, estimate.draws))
        except OutOfTime:
            break
        if larger is None:
            break
        target = larger
    return run, replace(attempt, seconds=seconds)
