"""From a user's table and formula to clean columns and a design matrix."""

from bayescheck.data.cells import name_rows
from bayescheck.data.design import Design, GroupTerm
from bayescheck.data.expression import Expression, parse_expression
from bayescheck.data.formula import Formula, parse_formula
from bayescheck.data.labels import as_number, find_level
from bayescheck.data.opening import TableLike, open_table
from bayescheck.data.schema import Column, Schema, TableOptions
from bayescheck.data.sources import Source
from bayescheck.data.streaming import Streamed, stream_regression
from bayescheck.data.table import RowCount, Table, load_table, new_rows
from bayescheck.data.triangular import triangular_factor

__all__ = [
    "Column",
    "Design",
    "Expression",
    "Formula",
    "GroupTerm",
    "RowCount",
    "Schema",
    "Source",
    "Streamed",
    "Table",
    "TableLike",
    "TableOptions",
    "as_number",
    "find_level",
    "load_table",
    "name_rows",
    "new_rows",
    "open_table",
    "parse_expression",
    "parse_formula",
    "stream_regression",
    "triangular_factor",
]
