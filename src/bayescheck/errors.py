"""The ways a request can end without a result."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

MOST_NAMES_LISTED = 12


class InputError(ValueError):
    """The model, table or an option is wrong. The message names the cause and the next step."""


class Unavailable(Exception):
    """A method does not apply to this model. The message is the reason."""


class Failed(Exception):
    """A method applies, but ended without a result. The message is the reason."""


class OutOfTime(Failed):
    """The time limit passed first."""


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    hidden = len(quoted) - MOST_NAMES_LISTED
    return ", ".join(quoted[:MOST_NAMES_LISTED]) + (f" and {hidden} more" if hidden > 0 else "")


def unknown(
    kind: str, name: str, valid: Iterable[str], synonyms: Mapping[str, str] | None = None
) -> InputError:
    """The error for a name that is not among the valid ones, suggesting the nearest.

    `synonyms` leads from the lower-case names that other tools use to the valid ones.
    """
    choices = list(valid)
    by_folded = {**(synonyms or {}), **{choice.casefold(): choice for choice in choices}}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    options = f" Choose from {listing(choices)}." if choices else ""
    return InputError(f"Unknown {kind} {name!r}.{hint}{options}")
