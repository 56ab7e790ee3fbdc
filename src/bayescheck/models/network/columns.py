"""Reading a table's columns as nodes."""

from collections.abc import Sequence

from bayescheck.core.model import Model
from bayescheck.data import Source, Table, load_table
from bayescheck.data.design import FEWEST_IDENTIFIERS
from bayescheck.errors import InputError, listing


def read_nodes(
    model: Model, source: Source, nodes: Sequence[str], required: Sequence[str], *labelled: str
) -> tuple[Table, list[str], list[str]]:
    """The table, the nodes with one value at most, and a note on numbers taken as labels.

    Only rows that lack a `required` column are dropped.
    """

    def load(*more: str) -> Table:
        options = model.table_options(*labelled, *more)
        return load_table(source, (*required, *nodes), options, keep_missing=nodes)

    table = load()
    distinct, columns = table.frame[list(nodes)].nunique(), table.schema.columns
    binary = [name for name in nodes if columns[name].kind != "category" and distinct[name] == 2]
    notes = [f"Taken as labels for having two values: {listing(binary)}."] * bool(binary)
    return load(*binary) if binary else table, [name for name in nodes if distinct[name] < 2], notes


def require_usable(table: Table, nodes: Sequence[str], where: str) -> None:
    for name in nodes:
        column = table.schema.columns[name]
        if column.kind == "date":
            raise InputError(
                f"{name!r} holds dates, which this model cannot use. Leave it out of the {where}."
            )
        if FEWEST_IDENTIFIERS <= len(column.levels) == table.frame[name].count():
            raise InputError(
                f"{name!r} has another label in every row, so it says nothing of new ones. Leave "
                f"it out of the {where}."
            )
