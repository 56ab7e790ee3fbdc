"""Several methods' results on one target: the record that a report is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bayescheck.core.result import Result
from bayescheck.core.target import Target
from bayescheck.core.verdict import Tolerances


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    target: Target
    results: Mapping[str, Result]
    """By label, in the order asked for."""
    reference: str | None
    """The label of the result that the others were graded against."""
    seed: int
    level: float
    tolerances: Tolerances = field(default_factory=Tolerances)

    @classmethod
    def of(cls, result: Result) -> "Study":
        """A study of one result, with no reference but itself if it is exact."""
        exact = result.estimate is not None and result.estimate.exact is not None
        reference = result.method if exact else None
        return cls(result.target, {result.method: result}, reference, result.seed, result.level)

    @property
    def basis(self) -> str | None:
        """How the reference was computed: "closed form", "quadrature" or "sampled"."""
        if self.reference is None:
            return None
        exact = self.results[self.reference].posterior.exact
        return "sampled" if exact is None else exact.basis

    @property
    def best(self) -> Result | None:
        """The reference, else the result with the best verdict; None if nothing has a result."""
        if self.reference is not None:
            return self.results[self.reference]
        usable = [result for result in self.results.values() if result.estimate is not None]
        return min(usable, key=lambda result: result.verdict.rank, default=None)

    @property
    def notes(self) -> tuple[str, ...]:
        """On the table and the model, then from each method."""
        description = self.target.description
        dropped = description.rows.sentence() if description.rows else None
        of_methods = (note for result in self.results.values() for note in result.notes)
        return tuple(dict.fromkeys(filter(None, (dropped, *description.notes, *of_methods))))

    @property
    def setup_seconds(self) -> float:
        return max(result.setup_seconds for result in self.results.values())

    @property
    def answer(self) -> str:
        """Which method to trust, in a sentence or two."""
        by_grade: dict[str, list[str]] = {}
        for label, result in self.results.items():
            by_grade.setdefault(str(result.verdict), []).append(label)
        clauses = [
            phrase.format(_and(by_grade[grade]))
            for grade, phrase in _PHRASES.items()
            if grade in by_grade
        ]
        sentence = "; ".join(clauses) + "." if clauses else _nothing_applies(list(self.results))
        if len(self.results) > 1 and self.reference is None and self.best is not None:
            sentence += " There is no reference, so each method is judged on its own."
        return sentence[0].upper() + sentence[1:]


_PHRASES = {
    "trusted": "trust {}",
    "point": "take {} as a point estimate only",
    "caution": "treat {} with caution",
    "untrusted": "do not trust {}",
    "failed": "there is no result from {}",
}


def _nothing_applies(labels: list[str]) -> str:
    return f"There is no result: {_and(labels)} cannot be used on this model."


def _and(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
