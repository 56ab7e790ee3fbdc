"""Model formulas in the notation of R and lme4.

    sum     = ["+" | "-"] product {("+" | "-") product}
    product = cross {("*" | "/") cross}
    cross   = power {":" power}
    power   = atom [("**" | "^") number]
    atom    = column | call | "{" arithmetic "}" | "0" | "1" | "." | "(" sum [bars product] ")"
    bars    = "|" | "||"

formulaic's parser has no group terms and no bound on what `**` expands to, so this one is ours.
The tests hold the two to the same terms.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from bayescheck.data import limits
from bayescheck.data.expression import Expression, parse_arithmetic
from bayescheck.data.tokens import Token, quote, shorten, tokenize
from bayescheck.errors import InputError, unknown

# A product of factors. The empty product is the intercept.
type Term = tuple[Expression, ...]

# The options of each.
CALLS = {"s": ("by", "period"), "gp": ("kernel",), "ar1": ("by",)}
_DOT = Expression(0.0, ".", ())
# Products tried while expanding. Powers meet each term several times, hence the margin.
_MOST_PRODUCTS = 40 * limits.DESIGN_COLUMNS


@dataclass(frozen=True)
class Grouping:
    """Everything that varies by one grouping factor."""

    columns: tuple[str, ...]
    terms: tuple[Term, ...]
    correlated: tuple[tuple[Term, ...], ...] = ()
    """The terms of each bracket with one bar, whose effects are correlated."""


@dataclass(frozen=True)
class Call:
    """A term with a prior of its own, such as gp(x, z, kernel='matern52')."""

    name: str
    inputs: tuple[Expression, ...]
    options: tuple[tuple[str, str | float | Expression], ...] = ()

    @property
    def label(self) -> str:
        columns = (f"{key}={v.label}" for key, v in self.options if isinstance(v, Expression))
        return f"{self.name}({', '.join([*(factor.label for factor in self.inputs), *columns])})"

    @property
    def factors(self) -> tuple[Expression, ...]:
        return self.inputs if self.by is None or self.series else (*self.inputs, self.by)

    @property
    def by(self) -> Expression | None:
        return by if isinstance(by := dict(self.options).get("by"), Expression) else None

    @property
    def series(self) -> str | None:
        """The column that divides the rows into series. Like a group, it may hold new labels."""
        return self.by.label if self.by is not None and self.name == "ar1" else None


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: Expression = field(repr=False)
    terms: tuple[Term, ...] = field(repr=False)
    groups: tuple[Grouping, ...] = field(repr=False)
    # Every column named, even in a term that is then removed, so that a typo there is caught.
    mentioned: tuple[str, ...] = field(repr=False)
    dots: tuple[int, ...] = field(repr=False)
    calls: tuple[Call, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.text

    @property
    def factors(self) -> tuple[Expression, ...]:
        """The distinct factors on the right side."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        terms += [call.factors for call in self.calls]
        return tuple(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def sides(self) -> tuple[str, str]:
        """The text on the left of the ~, and on its right."""
        tilde = next(token for token in tokenize(self.text) if token.text == "~")
        return self.text[: tilde.start].strip(), self.text[tilde.end :].strip()

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        names = [name for group in self.groups for name in group.columns]
        return tuple(dict.fromkeys([*names, *filter(None, (call.series for call in self.calls))]))

    @property
    def input_columns(self) -> tuple[str, ...]:
        names = [name for factor in self.factors for name in factor.columns]
        return tuple(dict.fromkeys([*names, *self.grouping_columns]))

    @property
    def categorical_columns(self) -> tuple[str, ...]:
        """Columns in C() or after |, which hold labels even if these look like numbers."""
        declared = [f.columns[0] for f in (self.outcome, *self.factors) if f.as_category]
        return tuple(dict.fromkeys([*declared, *self.grouping_columns]))

    def columns(self, available: Sequence[str]) -> tuple[str, ...]:
        """The columns that the model reads, the outcome's first."""
        known = set(available)
        for name in self.mentioned:
            if name not in known:
                unquoted = [c for c in available if name in c and c in self.text and quote(c) != c]
                hint = f" In a formula, write {quote(unquoted[0])}." if unquoted else ""
                raise InputError(f"{unknown('column', name, available)}{hint}")
        return tuple(dict.fromkeys(self.outcome.columns + self.expand_dot(available).input_columns))

    def expand_dot(self, available: Sequence[str]) -> "Formula":
        """With `.` written out as every column but the outcome, and those of groups and calls."""
        if not self.dots:
            return self
        taken = {*self.outcome.columns, *self.grouping_columns}
        taken.update(name for call in self.calls for f in call.factors for name in f.columns)
        rest = " + ".join(quote(name) for name in available if name not in taken)
        if not rest:
            raise InputError(
                f"The table has no other column for the '.' in {shorten(self.text)} to stand for. "
                "For an intercept alone, write 1."
            )
        if len(self.dots) * len(rest) > limits.FORMULA_CHARACTERS:
            raise _too_many_terms(self.text)
        starts, ends = [0, *(dot + 1 for dot in self.dots)], [*self.dots, None]
        pieces = [self.text[start:end] for start, end in zip(starts, ends, strict=True)]
        alone = len(pieces) == 2 and pieces[0].rstrip().endswith("~") and not pieces[1]
        return parse_formula((rest if alone else f"({rest})").join(pieces))


def parse_formula(text: str) -> Formula:
    """Check a formula's syntax, size and functions. No table is needed."""
    if not isinstance(text, str):
        raise InputError(f"A formula is text, such as 'y ~ x', not {type(text).__name__}.")
    if len(text) > limits.FORMULA_CHARACTERS:
        raise InputError(
            f"The formula has {len(text):,} characters, and the limit is "
            f"{limits.FORMULA_CHARACTERS:,}. Use fewer terms."
        )
    return _parse(text.strip())


@lru_cache(maxsize=32)
def _parse(text: str) -> Formula:
    return _Parser(text).formula()


def _too_many_terms(text: str) -> InputError:
    return InputError(
        f"The formula {shorten(text)} expands past the limit of {limits.DESIGN_COLUMNS:,} terms. "
        "Use fewer columns or interactions."
    )


@dataclass
class _Sum:
    """Terms keyed by their set of factors, since a:b is b:a. `intercept` is None if unstated."""

    terms: dict[frozenset[Expression], Term] = field(default_factory=dict)
    intercept: bool | None = None
    groups: list[Grouping] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)

    @classmethod
    def of(cls, terms: Iterable[Term]) -> "_Sum":
        distinct: dict[frozenset[Expression], Term] = {}
        for term in terms:
            distinct.setdefault(frozenset(term), term)
        return cls(distinct)

    def ordered(self) -> tuple[Term, ...]:
        """The intercept, then main effects, then interactions, as R orders them."""
        intercept: list[Term] = [] if self.intercept is False else [()]
        return (*intercept, *sorted(self.terms.values(), key=len))


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [*tokenize(text), Token("end", "", len(text), len(text))]
        self.place = 0
        self.depth = 0
        self.products = 0
        self.mentioned: dict[str, None] = {}
        self.dots: list[int] = []

    def refuse(self, problem: str) -> InputError:
        return InputError(f"Cannot read the formula {shorten(self.text)}: {problem}")

    def unexpected(self) -> InputError:
        token = self.tokens[self.place]
        if token.kind == "end":
            return self.refuse("it ends too soon. Look for an open bracket or a missing term.")
        advice = {
            "|": "Put a group term in brackets, as in (1 | site).",
            "||": "Put a group term in brackets, as in (1 + x || site).",
        }.get(
            token.text,
            "Join terms with +, put arithmetic inside I(), and put `backticks` around a name "
            "with spaces or signs in it.",
        )
        return self.refuse(
            f"{shorten(token.text)} at character {token.start + 1} is out of place. {advice}"
        )

    def take(self, *signs: str) -> str | None:
        token = self.tokens[self.place]
        if token.kind == "end" or token.text not in signs:
            return None
        self.place += 1
        return token.text

    def formula(self) -> Formula:
        if [token.text for token in self.tokens].count("~") != 1 or self.take("~"):
            raise self.refuse("it needs an outcome, one ~, and the predictors, as in 'y ~ x'.")
        outcome = self.factor()
        if not self.take("~"):
            raise self.refuse(
                "the left side must be one column, or one expression such as log(y) or "
                "I(a / b). Put `backticks` around a name with spaces or signs in it."
            )
        right = self.sum()
        if self.tokens[self.place].kind != "end":
            raise self.unexpected()
        if any(outcome in term for term in right.terms):
            raise self.refuse(f"the outcome {outcome.label!r} is also a predictor. Remove it.")
        groups = tuple(_merged(right.groups))
        labels = [call.label for call in right.calls]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise self.refuse(f"{repeated[0]} comes twice. Keep one.")
        if any(outcome in call.factors for call in right.calls):
            raise self.refuse(f"the outcome {outcome.label!r} is also a predictor. Remove it.")
        named = tuple(self.mentioned), tuple(self.dots), tuple(right.calls)
        return Formula(self.text, outcome, right.ordered(), groups, *named)

    def sum(self) -> _Sum:
        total = _Sum()
        sign = self.take("+", "-") or "+"
        while True:
            adds = (sign == "+") != bool(self.take("-"))
            part = self.product()
            if part.intercept is not None:
                total.intercept = part.intercept == adds
            if (part.groups or part.calls) and not adds:
                raise self.refuse("a group term or a curve cannot be subtracted.")
            total.groups += part.groups
            total.calls += part.calls
            for key, term in part.terms.items():
                if adds:
                    total.terms.setdefault(key, term)
                else:
                    total.terms.pop(key, None)
            if len(total.terms) + len(total.groups) > limits.DESIGN_COLUMNS:
                raise _too_many_terms(self.text)
            if not (sign := self.take("+", "-") or ""):
                return total

    def product(self) -> _Sum:
        left = self.cross()
        while sign := self.take("*", "/"):
            a, b = self.plain(left), self.plain(self.cross())
            if sign == "*":
                left = _Sum.of([*a, *b, *self.times(a, b)])
            else:
                within = tuple(factor for term in a for factor in term)
                left = _Sum.of([*a, *self.times([within], b)])
        return left

    def cross(self) -> _Sum:
        left = self.power()
        while self.take(":"):
            left = _Sum.of(self.times(self.plain(left), self.plain(self.power())))
        return left

    def power(self) -> _Sum:
        base = self.atom()
        if not self.take("**", "^"):
            return base
        order = self.take(*map(str, range(1, limits.INTERACTION_ORDER + 1)))
        terms = self.plain(base)
        # R reads x^2 as x, which is never what was meant.
        if not order or (len(terms) == 1 and _DOT not in terms[0]):
            raise self.refuse(
                "for a power, write I(x**2). Outside I(), (a + b + c)**2 means interactions, up "
                f"to an order of {limits.INTERACTION_ORDER}."
            )
        for _ in range(int(order) - 1):
            base = _Sum.of([*base.terms.values(), *self.times(self.plain(base), terms)])
        return base

    def plain(self, part: _Sum) -> list[Term]:
        if part.calls:
            raise self.refuse(
                f"{part.calls[0].label} can only be added to the other terms. For a curve that "
                "differs by label, write s(x, by=arm)."
            )
        if part.intercept is not None or part.groups:
            raise self.refuse("0, 1 and group terms can only be added. Put arithmetic inside I().")
        return list(part.terms.values())

    def times(self, left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        self.products += (len(left) + 1) * len(right)
        if self.products > _MOST_PRODUCTS:
            raise _too_many_terms(self.text)
        terms = [tuple(dict.fromkeys(a + b)) for a in left for b in right]
        if any(len(term) > limits.INTERACTION_ORDER for term in terms):
            raise self.refuse(f"an interaction joins at most {limits.INTERACTION_ORDER} factors.")
        return terms

    def atom(self) -> _Sum:
        if constant := self.take("0", "1"):
            return _Sum(intercept=constant == "1")
        if self.take("."):
            self.dots.append(self.tokens[self.place - 1].start)
            return _Sum.of([(_DOT,)])
        if self.opens(CALLS):
            return _Sum(calls=[self.call()])
        if not self.take("("):
            return _Sum.of([(self.factor(),)])
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self.refuse(f"its brackets nest more than {limits.NESTING} deep.")
        inside = self.sum()
        if bars := self.take("|", "||"):
            inside = self.group(inside, is_correlated=bars == "|")
        if not self.take(")"):
            raise self.unexpected()
        self.depth -= 1
        return inside

    def group(self, effects: _Sum, *, is_correlated: bool) -> _Sum:
        by = self.plain(self.product())
        bare = all(isinstance(factor.node, str) for term in by for factor in term)
        if effects.groups or effects.calls or not effects.ordered() or not by or not bare:
            raise self.refuse(
                "a group term has effects, a bar and grouping columns, as in (1 + x | site), "
                "(1 | site:year) or (1 | school/class)."
            )
        terms = effects.ordered()
        groups = (Grouping(tuple(f.label for f in t), terms, (terms,) * is_correlated) for t in by)
        return _Sum(groups=list(groups))

    def opens(self, names: Collection[str]) -> bool:
        """Whether a call to one of the names comes next."""
        token, *following = self.tokens[self.place : self.place + 2]
        return token.kind == "name" and token.text in names and following[0].text == "("

    def call(self) -> Call:
        name, inputs = self.tokens[self.place].text, []
        options: dict[str, str | float | Expression] = {}
        self.place += 2
        while True:
            key, *following = self.tokens[self.place : self.place + 2]
            if key.kind == "name" and following[0].text == "=":
                self.place += 2
                if key.text in options:
                    raise self.refuse(f"{name}() is given {key.text} twice.")
                if key.text not in CALLS[name]:
                    raise unknown(f"option of {name}()", key.text, CALLS[name])
                options[key.text] = self.option()
            elif key.text != ")":
                inputs.append(self.factor())
            if not self.take(","):
                break
        if not self.take(")"):
            raise self.unexpected()
        if not inputs:
            raise self.refuse(f"{name}() needs an input, as in {name}(x).")
        call = Call(name, tuple(dict.fromkeys(inputs)), tuple(options.items()))
        if "by" in options and (call.by is None or call.by in call.inputs):
            raise self.refuse(f"`by` names another column, without quotes: {name}(x, by=arm).")
        if call.series and call.by and call.by.node != call.series:
            raise self.refuse("the series of ar1() are named by a column, as in ar1(time, by=id).")
        return call

    def option(self) -> str | float | Expression:
        token = self.tokens[self.place]
        if token.kind not in ("string", "number"):
            return self.factor()
        self.place += 1
        return token.text[1:-1] if token.kind == "string" else float(token.text)

    def factor(self) -> Expression:
        token = self.tokens[self.place]
        if token.text == "{":
            factor = parse_arithmetic(f"I({self.enclosed('{', '}')})")
        elif token.kind not in ("name", "quoted"):
            raise self.unexpected()
        else:
            self.place += 1
            if token.kind == "quoted" or self.tokens[self.place].text != "(":
                factor = Expression.of_column(token.column)
            elif token.text in ("C", "factor"):
                factor = self.category(self.enclosed("(", ")"))
            else:
                factor = parse_arithmetic(f"{token.text}({self.enclosed('(', ')')})")
        self.mentioned.update(dict.fromkeys(factor.columns))
        return factor

    def category(self, inside: str) -> Expression:
        match tokenize(inside):
            case [Token(kind="name" | "quoted") as token]:
                return Expression.of_column(token.column, as_category=True)
        raise self.refuse(
            'C() takes one column. To choose its baseline, set baseline = {column = "label"}.'
        )

    def enclosed(self, opening: str, closing: str) -> str:
        """The text between this bracket and its partner."""
        start, depth = self.tokens[self.place].end, 0
        while (token := self.tokens[self.place]).kind != "end":
            self.place += 1
            depth += (token.text == opening) - (token.text == closing)
            if not depth:
                return self.text[start : token.start].strip()
        raise self.unexpected()


def _merged(groups: Iterable[Grouping]) -> Iterator[Grouping]:
    by_columns: dict[frozenset[str], list[Grouping]] = {}
    for group in groups:
        by_columns.setdefault(frozenset(group.columns), []).append(group)
    for same in by_columns.values():
        terms = _Sum.of(term for group in same for term in group.terms).terms.values()
        correlated = tuple(terms for group in same for terms in group.correlated)
        yield Grouping(same[0].columns, tuple(sorted(terms, key=len)), correlated)
