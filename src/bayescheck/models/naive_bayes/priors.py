"""The priors of naive Bayes, once they are settled."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Json
from bayescheck.core.features import Features, Statistics
from bayescheck.core.priors import Prior, as_prior, make_prior
from bayescheck.errors import InputError, unknown
from bayescheck.exact.naive_bayes import Conjugate

FORMS = {"mu": "Normal", "sigma^2": "InverseGamma"}
# At a typical sigma, the default prior of a class's mean is this many of the column's sds wide.
MEAN_WIDTH = 2.5


@dataclass(frozen=True)
class Priors:
    class_alpha: float
    alpha: float
    normals: Mapping[str, Prior]
    """By "mu[feature]" and "sigma^2[feature]". The sd of a mu's prior is a multiple of sigma."""
    stated: tuple[str, ...]

    @classmethod
    def settle(
        cls,
        alphas: Mapping[str, float | None],
        stated: Mapping[str, Prior],
        features: Features,
        data: Statistics,
    ) -> "Priors":
        """By default σ² has a heavy tail, and the pooled variance within classes as its mean."""
        keys = [f"{kind}[{name}]" for name in features.numbers for kind in FORMS]
        for key, prior in stated.items():
            if key not in (*keys, *FORMS) or not keys:
                problem = unknown("prior", key, [*FORMS, *keys] if keys else [])
                raise InputError(
                    f"{problem} The Dirichlet priors are set by alpha and class_alpha."
                )
            if prior.name != (form := FORMS[key.partition("[")[0]]):
                raise InputError(
                    f"Naive Bayes is conjugate, so {key} takes {form}(...), and not {prior}."
                )
        normals, given = {}, [key for key, alpha in alphas.items() if alpha is not None]
        for name, seen, means, squares in zip(
            features.numbers, data.seen, data.means, data.squares, strict=True
        ):
            centre = seen @ means / seen.sum()
            total = (squares.sum() + seen @ (means - centre) ** 2) / (seen.sum() - 1)
            within = squares.sum() / max(seen.sum() - np.count_nonzero(seen), 1)
            # A feature that is constant within each class shows no spread of its own.
            within = within if within > 1e-12 * total else total / seen.sum()
            defaults = {
                "mu": make_prior("Normal", centre, MEAN_WIDTH * np.sqrt(total / within)),
                "sigma^2": make_prior("InverseGamma", 2, within),
            }
            for kind, default in defaults.items():
                key = f"{kind}[{name}]"
                own = stated.get(key, stated.get(kind))
                normals[key] = own or default
                if own is not None:
                    given.append(key)
        return cls(alphas["class_alpha"] or 1.0, alphas["alpha"] or 1.0, normals, tuple(given))

    def conjugate(self, features: Features) -> Conjugate:
        classes = len(features.classes)
        concentration = np.full((features.starts[-1], classes), float(self.alpha))
        concentration[0] = self.class_alpha
        rows = [
            [*self.normals[f"mu[{name}]"].values, *self.normals[f"sigma^2[{name}]"].values]
            for name in features.numbers
        ]
        mean, width, shape, rate = np.repeat(np.reshape(rows, (-1, 4)).T[..., None], classes, 2)
        return Conjugate(features, concentration, mean, width**-2.0, shape, rate)

    def shown(self, features: Features) -> dict[str, str]:
        shown = {"class_alpha": f"Dirichlet(a={self.class_alpha:g}) on share"}
        if features.levels:
            shown["alpha"] = f"Dirichlet(a={self.alpha:g}) on chance"
        return shown | {
            key: str(prior).replace(")", " × sigma)") if prior.name == "Normal" else str(prior)
            for key, prior in self.normals.items()
        }

    def to_json(self) -> Json:
        return vars(self) | {"normals": {key: own.text() for key, own in self.normals.items()}}

    @classmethod
    def from_json(cls, state: Json) -> "Priors":
        normals = {key: as_prior(text) for key, text in state["normals"].items()}
        return cls(state["class_alpha"], state["alpha"], normals, tuple(state["stated"]))
