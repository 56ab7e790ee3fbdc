"""A verdict, and the tolerances that it is given by."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import PositiveFloat, model_validator

from bayescheck.core.options import Options
from bayescheck.errors import InputError

type Grade = Literal["trusted", "point", "caution", "untrusted", "failed", "unavailable"]
BEST_FIRST = ("trusted", "point", "caution", "untrusted", "failed", "unavailable")


class Verdict(str):
    """The grade as a string, so that `fit.verdict == "trusted"` works, with its reasons."""

    reasons: tuple[str, ...]

    def __new__(cls, grade: Grade | str, *reasons: str) -> Self:
        verdict = super().__new__(cls, grade)
        verdict.reasons = reasons
        return verdict

    def __getnewargs__(self) -> Any:
        return (str(self), *self.reasons)

    @property
    def rank(self) -> int:
        return BEST_FIRST.index(self)


class Provisional(Verdict):
    """A verdict that more draws may lift."""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst grade, with every reason, the gravest first."""
    ordered = sorted(verdicts, key=lambda verdict: -verdict.rank)
    reasons = dict.fromkeys(reason for verdict in ordered for reason in verdict.reasons)
    return Verdict(ordered[0] if ordered else "trusted", *reasons)


class Tolerances(Options):
    """Errors allowed in a graded quantity: in reference sds, or for `sd` as a fraction."""

    mean: PositiveFloat = 0.1
    sd: PositiveFloat = 0.1
    interval: PositiveFloat = 0.25
    untrusted_mean: PositiveFloat = 0.3
    untrusted_sd: PositiveFloat = 0.25

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for key in ("mean", "sd"):
            if getattr(self, key) > (limit := getattr(self, f"untrusted_{key}")):
                raise InputError(
                    f"The tolerance for {key} is above untrusted_{key} ({limit:g}); raise both."
                )
        return self
