"""Prints rows as a table, CSV or JSON. Users' text stays text in each."""

from __future__ import annotations

import csv
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def print_rows(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], output_format: str) -> None:
    cells = ([row[column] for column in columns] for row in rows)
    {"table": _print_table, "csv": _print_csv, "json": _print_json}[output_format](columns, cells)


def tell(*messages: str) -> None:
    """Messages for the person, on stderr."""
    for message in messages:
        print(printable(message, keep_lines=True), file=sys.stderr)


def counted(number: int, noun: str) -> str:
    """As in "1 basket" and "1,200 baskets"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def few(texts: Sequence[str], most: int = 5) -> str:
    """The first few texts, quoted and cut short, and how many more there are. A message never lists more."""
    shown = [repr(text if len(text) <= 80 else f"{text[:77]}...") for text in texts[:most]]
    return ", ".join(shown) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or (keep_lines and c == "\n") else c.encode("unicode_escape").decode() for c in text
    )


def _array_literal(items: Sequence[Any]) -> str:
    """A list as PostgreSQL writes arrays, so that {"a,b"} and {a,b} differ."""
    return "{" + ",".join(map(_element, map(str, items))) + "}"


@lru_cache(100_000)
def _element(text: str) -> str:
    plain = text and text == text.strip() and text.upper() != "NULL" and not set(text) & set('{},"\\')
    return text if plain else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        return _array_literal(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value.isoformat(timespec="seconds") if isinstance(value, datetime) else str(value)


def _print_json(columns: Sequence[str], rows: Iterable[list[Any]]) -> None:
    for row in rows:
        # JSON has no infinity, so it travels as a string.
        values = (_text(v) if isinstance(v, float) and math.isinf(v) else v for v in row)
        print(json.dumps(dict(zip(columns, values, strict=True)), default=_text))


def _print_csv(columns: Sequence[str], rows: Iterable[list[Any]]) -> None:
    def cell(value: Any) -> str:
        # The apostrophe keeps a spreadsheet from running the text as a formula.
        text = "'" + value if isinstance(value, str) and value.startswith(FORMULA_STARTS) else _text(value)
        return printable(text) if sys.stdout.isatty() else text

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(cell, row) for row in rows)


def _print_table(columns: Sequence[str], rows: Iterable[list[Any]]) -> None:
    by_column = list(zip(*rows, strict=True)) or [()] * len(columns)
    lines = zip(*map(_aligned, columns, by_column), strict=True)
    sys.stdout.writelines("  ".join(line).rstrip() + "\n" for line in lines)


def _aligned(name: str, values: Sequence[Any]) -> list[str]:
    """A column with its heading, numbers to the right. A table library would take many times as long."""
    from rich.cells import cell_len

    cells = [f"{v:.6g}" if isinstance(v, float) and math.isfinite(v) else printable(_text(v)) for v in (name, *values)]
    widths = list(map(cell_len, cells))
    widest = max(widths)
    justify = str.rjust if {int, float} & set(map(type, values)) else str.ljust
    cells = [justify(cell, widest + len(cell) - width) for cell, width in zip(cells, widths, strict=True)]
    cells.insert(1, "-" * widest)
    return cells
