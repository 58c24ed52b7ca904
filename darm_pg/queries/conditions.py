"""Turns `lift >= 2` and `count:asc` into SQL. Comparisons are exact, though the views' measures are floats."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from fractions import Fraction

from psycopg import sql

from darm_pg.errors import UsageError
from darm_pg.models.arguments import exact_number
from darm_pg.output import few

NAMES = ("items", "antecedent", "consequent", "item_a", "item_b")
"""The columns that hold items."""
_SMALLEST_FIRST = (*NAMES, "p_value", "p_adjusted", "runs_ago", "redundant", "change", "segment")
_SHARES = ("support", "confidence", "confidence_ab", "confidence_ba")
_APPROXIMATE = ("p_value", "p_adjusted", "extra_value")
_CONDITION = re.compile(r"\s*([\w-]+)\s*(<=|>=|<>|!=|<|>|=)(.*)")
_LARGEST = 10**300
# A measure is a ratio of numbers under 10^50, or the root of one. So it either equals a number whose denominator is
# under this, or differs from it within the first 900 decimal places.
_LARGEST_DENOMINATOR = 10**350


def column_name(text: object, known: Collection[str], option: str) -> str:
    name = str(text).strip().lower().replace("-", "_")
    if name not in known:
        raise UsageError(f"{option} names {few([str(text)])}. Choose from: {', '.join(known)}.")
    return name


def comparison(text: str, measures: Collection[str], precise: Mapping[str, sql.Composable]) -> tuple[str, sql.Composed]:
    """The measure in a condition such as `confidence > 80%`, and the condition as SQL.

    `precise` has each measure that is a rounded float, to 950 decimal places.
    """
    match, quoted = _CONDITION.fullmatch(text.lower()), few([text])
    if not match or (number := exact_number(match[3])) is None:
        raise UsageError(f"{quoted} is not a condition. Write a measure, a comparison and a number: 'lift >= 1.5'.")
    measure = column_name(match[1], measures, f"The condition {quoted}")
    if number and not (Fraction(1, _LARGEST) <= abs(number) <= _LARGEST and number.denominator < _LARGEST_DENOMINATOR):
        raise UsageError(
            f"The number in {quoted} is out of range. Give 0, or a size from 1e-300 to 1e300 with at most 50 digits."
        )
    if measure in _SHARES and number > 1:
        raise UsageError(f"{quoted} compares {measure} with a number above 1. Write a share, like 0.05 or 5%.")
    if measure in precise:
        # The float settles all but near ties, which is much cheaper.
        condition = """CASE WHEN abs({measure} - {rounded}::float8) <= {margin}::float8
                            THEN round({precise} - round({numerator}::numeric, 950) / {denominator}, 900) {operator} 0
                            ELSE {measure} {operator} {rounded}::float8 END"""
    elif measure in _APPROXIMATE:
        condition = "{measure} {operator} {rounded}::float8"
    elif number.denominator == 1:
        condition = "{measure} {operator} {numerator}"
    else:
        condition = "{measure} * {denominator}::numeric {operator} {numerator}"
    return measure, sql.SQL(condition).format(
        measure=sql.Identifier("r", measure),
        operator=sql.SQL(match[2]),
        rounded=float(number),
        margin=abs(float(number)) * 1e-12,
        precise=precise.get(measure),
        numerator=number.numerator,
        denominator=number.denominator,
    )


def ordering(text: object, columns: Collection[str]) -> tuple[str, sql.Composed]:
    """The column in `lift` or `lift:asc`, and its sort key. Without a direction, the best rows come first."""
    name, _, direction = str(text).lower().partition(":")
    column = column_name(name, columns, "--sort")
    if direction not in ("", "asc", "desc"):
        raise UsageError(f"--sort is {few([str(text)])}. Write {column}, {column}:asc or {column}:desc.")
    direction = direction or ("asc" if column in _SMALLEST_FIRST else "desc")
    return column, sql.SQL("{} {} NULLS LAST").format(sql.Identifier("r", column), sql.SQL(direction))
