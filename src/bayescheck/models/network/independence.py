"""The independences that a graph implies, each tested by the evidence for one more edge."""

from math import log

from bayescheck.clock import check_time
from bayescheck.core.dag import Cells, Dag, Vertex
from bayescheck.models.network.priors import default_priors, law_of

# A Bayes factor passes k with a chance of at most 1/k where the simpler graph is right. So, with
# this times the number of tests, a right graph is doubted once in twenty tables at most.
ODDS = 20
MOST_TESTS, MOST_CELLS, MOST_ADDED_PARAMETERS, MOST_NAMED = 2000, 20_000_000, 100_000, 5


def contradictions(dag: Dag, cells: Cells) -> tuple[str, ...]:
    """Given its parents, a node is independent of every earlier one. These imply all the rest."""
    order = list(dag.vertices.values())
    pairs = [
        (order[at - apart], vertex)
        for apart in range(1, len(order))
        for at, vertex in enumerate(order[apart:], apart)
        if order[at - apart].name not in vertex.parents
    ]
    tested = [
        (other, vertex)
        for other, vertex in pairs
        if vertex.settings * vertex.width * other.width <= MOST_ADDED_PARAMETERS
    ][:MOST_TESTS]
    step = 1 + len(tested) * len(cells[order[0].name]) // MOST_CELLS
    cells = {name: column[::step].copy() for name, column in cells.items()}
    factors = [(_log_bayes_factor(other, vertex, cells), other, vertex) for other, vertex in tested]
    failed = [entry for entry in factors if entry[0] > log(ODDS * len(tested))]
    notes = [
        f"The graph makes {vertex.name} independent of {other.name}"
        + f" given {', '.join(vertex.parents)}" * bool(vertex.parents)
        + f", but the data contradict that: an edge between them has a log Bayes factor "
        f"of {size:,.1f}."
        for size, other, vertex in sorted(failed, key=lambda entry: -entry[0])[:MOST_NAMED]
    ]
    if len(failed) > MOST_NAMED:
        notes.append(f"The data contradict {len(failed) - MOST_NAMED:,} more of its independences.")
    if len(tested) < len(pairs):
        notes.append(f"Of the graph's {len(pairs):,} independences, {len(tested):,} were tested.")
    return tuple(notes)


def _log_bayes_factor(other: Vertex, vertex: Vertex, cells: Cells) -> float:
    """Under default priors, on the rows that hold all that the test reads."""
    check_time()
    wider = vertex.with_parent(other)
    _, own = wider.complete(cells)
    numbers = [name for name in wider.family if own[name].dtype.kind == "f"]
    if len(own[vertex.name]) < 3 or not all(own[name].std() for name in numbers):
        return 0.0
    # Both share the priors that the simpler one settles, but for a new slope's.
    priors, centres = default_priors(vertex, own), {name: own[name].mean() for name in numbers}
    more = priors if other.levels else [*priors[:-1], default_priors(wider, own)[-2], priors[-1]]
    without, within = (
        law.updated(own).log_normaliser - law.log_normaliser
        for law in (law_of(vertex, priors, centres), law_of(wider, more, centres))
    )
    return within - without
