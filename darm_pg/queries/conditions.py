"""Turns `lift >= 2` and `count:asc` into SQL. Comparisons are exact, though the views' measures are floats."""

from __future__ import annotations

import re
from collections.abc import Collection
from decimal import Decimal

from psycopg import sql

from darm_pg.db.connection import trusted
from darm_pg.errors import UsageError

_COUNTS = {"n": "baskets", "x": "antecedent_count", "y": "consequent_count", "z": "count"}
_EXCESS = "(n * z - x * y)"
_VARIANCE = "x * y * (n - x) * (n - y)"

# Each measure as a ratio of whole numbers; for those with a root, the ratio is the square with its sign.
_RATIOS = {
    "support": ("z", "n"),
    "confidence": ("z", "x"),
    "lift": ("n * z", "x * y"),
    "leverage": (_EXCESS, "n * n"),
    "conviction": ("x * (n - y)", "n * (x - z)"),
    "jaccard": ("z", "(x + y - z)"),
    "cosine": ("z * z", "x * y"),
    "kulczynski": ("z * (x + y)", "2 * x * y"),
    "imbalance": ("abs(x - y)", "(x + y - z)"),
    "certainty": (_EXCESS, "x * (n - y)"),
    "phi": (f"{_EXCESS} * abs{_EXCESS}", _VARIANCE),
    "chi_squared": (f"n * {_EXCESS} * {_EXCESS}", _VARIANCE),
    "zhang": (_EXCESS, "greatest(z * (n - x), x * (y - z))"),
    "odds_ratio": ("z * (n - x - y + z)", "(x - z) * (y - z)"),
}
_ROOTS = ("cosine", "phi")
_SMALLEST_FIRST = ("p_value", "p_adjusted", "runs_ago", "redundant", "items", "antecedent", "consequent", "change")
_CONDITION = re.compile(r"\s*([\w-]+)\s*(<=|>=|<>|!=|<|>|=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*(%?)\s*")
_LARGEST = Decimal("1e300")


def column_name(text: str, known: Collection[str], option: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if name not in known:
        raise UsageError(f"{option} names {text!r}. Choose from: {', '.join(known)}.")
    return name


def comparison(text: str, measures: Collection[str]) -> tuple[str, sql.Composable]:
    """The measure in a condition such as `confidence > 80%`, and the condition as SQL."""
    match = _CONDITION.fullmatch(text.lower())
    if not match:
        raise UsageError(f"{text!r} is not a condition. Write a measure, a comparison and a number: 'lift >= 1.5'.")
    name, operator, digits, percent = match.groups()
    measure = column_name(name, measures, f"The condition {text!r}")
    written = Decimal(digits).as_tuple()
    number = Decimal((written.sign, written.digits, int(written.exponent) - 2 * len(percent)))
    if number and not 1 / _LARGEST <= abs(number) <= _LARGEST:
        raise UsageError(f"The number in {text!r} is out of range. Give 0, or a size from 1e-300 to 1e300.")
    if measure in ("support", "confidence") and number > 1:
        raise UsageError(f"{text!r} compares {measure} with a number above 1. Write a share, like 0.05 or 5%.")
    plain = f"{measure} {operator} {number}"
    if measure not in _RATIOS:
        return measure, trusted(plain)
    above, below = (re.sub(r"\b[nxyz]\b", lambda v: f"{_COUNTS[v[0]]}::numeric", part) for part in _RATIOS[measure])
    bound = f"{number} * abs({number})" if measure in _ROOTS else str(number)
    # The float settles all but near ties, which is much cheaper than numeric.
    is_near = f"abs({measure} - {number}::float8) <= {abs(float(number)) * 1e-12}"
    return measure, trusted(f"CASE WHEN {is_near} THEN {above} {operator} {bound} * {below} ELSE {plain} END")


def ordering(text: str, columns: Collection[str]) -> tuple[str, sql.Composable]:
    """The column in `lift` or `lift:asc`, and its sort key. Without a direction, the best rows come first."""
    name, _, direction = text.lower().partition(":")
    column = column_name(name, columns, "--sort")
    if direction not in ("", "asc", "desc"):
        raise UsageError(f"--sort is {text!r}. Write {column}, {column}:asc or {column}:desc.")
    return column, trusted(f"r.{column} {direction or ('asc' if column in _SMALLEST_FIRST else 'desc')} NULLS LAST")
