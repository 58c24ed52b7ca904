"""Whatever is loaded, be it text, Parquet, a workbook or a data frame, is first a table of text cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from darm_pg.errors import DarmError

HEAD_ROWS = 200  # The header and the layout are looked for among these.
FIRST_BATCH_ROWS = 10_000  # Enough to settle the columns' types.
_FIRST_BATCH_CHARACTERS = 4_000_000

Row = list[str]


@dataclass(frozen=True)
class Batch:
    """Rows that know where they stand in their file."""

    source: str
    first: int
    rows: list[Row]
    characters: int
    """Roughly how much was read for them."""
    unit: str = "line"

    def number(self, row: Row) -> int:
        """The row's place in the file. In text, a quoted cell may span several lines."""
        number = self.first
        for earlier in self.rows:
            if earlier is row:
                break
            number += 1 + ("".join(earlier).count("\n") if self.unit == "line" else 0)
        return number

    def error(self, row: Row, problem: str) -> DarmError:
        return DarmError(f"{self.source}, {self.unit} {self.number(row)}: {problem}")


@dataclass(frozen=True)
class Table:
    first: Batch
    rest: Iterator[Batch]
    delimiter: str = ""
    number_columns: Collection[int] = ()
    """Where the file stores numbers rather than text, so that their decimal mark is not in doubt."""
    has_names: bool = False
    """The first row is certainly a header, as in Parquet."""
    index_columns: Collection[int] = ()
    """Those that were a data frame's index, and so are no items of a matrix."""
    rival_delimiters: Collection[str] = ()
    """Others that would separate a basket per line just as plausibly."""


def split_first(source: str, batches: Iterator[Batch]) -> tuple[Batch, Iterator[Batch]]:
    """Batches are small, to stay in the processor's cache, but the first must be a fair sample."""
    first = next(batches, Batch(source, 1, [], 0))
    characters = first.characters
    while len(first.rows) < FIRST_BATCH_ROWS and characters < _FIRST_BATCH_CHARACTERS:
        if (batch := next(batches, None)) is None:
            break
        first.rows.extend(batch.rows)
        characters += batch.characters
    if surplus := first.rows[FIRST_BATCH_ROWS:]:
        batches = chain([replace(first, first=first.number(surplus[0]), rows=surplus)], batches)
    return replace(first, rows=first.rows[:FIRST_BATCH_ROWS]), batches
