"""A calibration as JSON, and as text for a terminal or a notebook."""

import pandas as pd
from rich.console import Group, RenderableType

from bayescheck.checks.calibration import FALSE_ALARM, CalibrationRecord
from bayescheck.core.arrays import Json
from bayescheck.report.summary import FORMAT, plain_data
from bayescheck.report.terminal import STYLES, grid, text

MOST_QUANTITIES = 16


def calibration_json(record: CalibrationRecord) -> Json:
    description = record.target.description
    return plain_data(
        {
            "format": FORMAT,
            "model": description.title,
            "rows": description.rows and description.rows.to_json(),
            "priors": description.priors,
            "method": record.method,
            "seed": record.seed,
            "level": record.level,
            "seconds": record.seconds,
            "answer": record.answer,
            "verdict": str(record.verdict),
            "reasons": record.reasons,
            "notes": record.notes,
            "replicates": {
                "requested": len(record.replicates),
                "ranked": len(record.ranks),
                "verdicts": record.fit_verdicts,
                "failures": record.failures,
            },
            "test": {
                "false_alarm": FALSE_ALARM,
                "threshold": record.threshold,
                "detectable": record.detectable,
            },
            "quantities": record.table().to_dict("index"),
        }
    )


def worst_quantities(record: CalibrationRecord, most: int = MOST_QUANTITIES) -> pd.DataFrame:
    """The rows of the table with the smallest p-values, in the table's order."""
    table = record.table()
    return table[table["p"].rank(method="first") <= most]


def quantity_cells(record: CalibrationRecord) -> tuple[list[str], list[list[str]]]:
    headers = ["quantity", f"{100 * record.level:g}% coverage", "bias", "width", "p", "ranks"]
    return headers, [
        [
            str(name),
            f"{row['coverage']:.1%}",
            f"{row['bias']:+z.2f} sd",
            f"{row['width']:.2f}",
            f"{row['p']:.2g}" if row["p"] > 1e-12 else "<1e-12",
            "pass" if row["passed"] else "fail",
        ]
        for name, row in worst_quantities(record).iterrows()
    ]


def table_caption(record: CalibrationRecord) -> str:
    count = record.ranks.shape[1]
    some = f" These are the worst {MOST_QUANTITIES} of {count:,}." * (count > MOST_QUANTITIES)
    return (
        "Bias and width are read from the ranks; a correct method has 0 and 1. A quantity fails "
        f"when the smallest p of its three tests is below {record.threshold:.2g}.{some}"
    )


def replicate_lines(record: CalibrationRecord) -> list[str]:
    counts = ", ".join(f"{count:,} {grade}" for grade, count in record.fit_verdicts.items())
    failures = [f"{count:,} had no result: {why}" for why, count in record.failures.items()]
    return [
        f"Judged on their own, the {len(record.replicates):,} fits were: {counts}.",
        *failures[:3],
    ]


def render(record: CalibrationRecord, *, notes: bool = True) -> RenderableType:
    description = record.target.description
    parts: list[RenderableType] = [
        text(description.title, "bold"),
        text(f"{len(record.replicates):,} replicates, seed {record.seed}", "dim"),
        "",
        text(record.verdict, STYLES.get(record.verdict, "")) + text(f": {record.answer}", "bold"),
        *map(text, record.reasons),
    ]
    if record.is_testable:
        headers, rows = quantity_cells(record)
        table = grid(*headers)
        for row in rows:
            table.add_row(*(text(cell, "red" * (row[-1] == "fail")) for cell in row))
        parts += ["", table, text(table_caption(record), "dim"), "", text(record.power)]
        parts += map(text, replicate_lines(record))
    priors = grid("prior", "in force", left=2)
    for key, prior in list(description.priors.items())[:MOST_QUANTITIES]:
        priors.add_row(text(key), text(prior + " (default)" * (key in description.default_priors)))
    parts += ["", priors]
    if (hidden := len(description.priors) - MOST_QUANTITIES) > 0:
        parts.append(text(f"{hidden:,} more, all in the JSON.", "dim"))
    return Group(*parts, *map(text, record.notes if notes else ()))
