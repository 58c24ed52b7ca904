"""Turns cells into COPY's text format. Converters are cached, so a repeated cell costs no Python call."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Collection
from typing import TypeVar

NULL = r"\N"
_REMEMBERED_BYTES = 8_000_000
_COMPARED_BYTES = 25_000_000
_ENTRY_BYTES = 100

T = TypeVar("T")
Converter = Callable[[str], str]

_COPY_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_NO_BREAK_SPACES = re.compile("[\u00a0\u2007\u202f]")
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_UNDECODED = re.compile("[\ud800-\udfff]")


class BadCell(Exception):
    """A cell cannot be loaded. The caller adds the file and the line."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(problem)
        self.cell = cell


class Memo(dict[str, T]):
    """A function's results for recent cells. Unlike `lru_cache` it is bounded in bytes, and as quick as a dict."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function
        self._bytes = 0

    def __missing__(self, cell: str) -> T:
        if self._bytes > _REMEMBERED_BYTES:
            self.clear()
            self._bytes = 0
        self._bytes += _ENTRY_BYTES + len(cell)
        result = self[cell] = self._function(cell)
        return result


def tidy(cell: str) -> str:
    """Remove the differences that nobody can see: padding, no-break spaces and decomposed accents."""
    if not cell.isascii():
        # A byte-order mark turns up mid-file when files were concatenated.
        cell = unicodedata.normalize("NFC", _NO_BREAK_SPACES.sub(" ", cell)).strip("\ufeff\u200b")
    return cell.strip().rstrip("\0").rstrip()


def escaped(text: str) -> str:
    return text if text.isprintable() and "\\" not in text else text.translate(_COPY_ESCAPES)


def skeleton(text: str) -> str:
    """What is left of a name without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold())) or text


def check_text(cell: str) -> None:
    if _UNDECODED.search(cell):
        shown = _UNDECODED.sub("\ufffd", cell[:80])
        raise BadCell(
            cell,
            f"{shown!r} is not valid in the encoding used (UTF-8 by default). Name the file's own with "
            "--encoding; Excel's in western Europe and the Americas is --encoding cp1252.",
        )
    if "\0" in tidy(cell):
        raise BadCell(cell, f"{cell[:80]!r} holds a NUL, which PostgreSQL cannot store. Remove it, or give --encoding.")


def converter(spell: Converter, nulls: Collection[str]) -> Converter:
    """`spell` gets each tidied, non-empty cell, and raises ValueError with the problem and the fix."""

    def convert(cell: str) -> str:
        if not cell.isprintable():
            check_text(cell)
        text = tidy(cell)
        if not text or text in nulls:
            return NULL
        try:
            return spell(text)
        except ValueError as error:
            raise BadCell(cell, str(error)) from None

    return Memo(convert).__getitem__


def convert_all(convert: Converter, cells: list[str]) -> list[str]:
    """Most columns need no change, which their distinct cells are enough to show."""
    distinct = list(dict.fromkeys(cells))
    converted = list(map(convert, distinct))
    if converted == distinct:
        return cells
    return list(map(dict(zip(distinct, converted, strict=True)).__getitem__, cells))


class Spellings:
    """Notices items that are probably one product spelled in two ways, among the first items seen."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._lookalikes: dict[str, str] = {}
        self._bytes = 0

    def spell(self, item: str) -> str:
        if self._bytes < _COMPARED_BYTES:
            folded = (
                unicodedata.normalize("NFKC", item).casefold().translate(_PLAIN_MARKS).removesuffix(".0").rstrip(".")
            )
            self._bytes += (folded not in self._first) * (_ENTRY_BYTES + len(item))
            first = self._first.setdefault(folded, item)
            if first != item:
                self._lookalikes[first] = item
        return escaped(item)

    def notes(self) -> tuple[str, ...]:
        if not self._lookalikes:
            return ()
        pairs = "; ".join(f"{first!r} and {other!r}" for first, other in list(self._lookalikes.items())[:3])
        more = f"; {len(self._lookalikes) - 3:,} more" if len(self._lookalikes) > 3 else ""
        return (
            "These differ only in letter case, letter width, the style of quotes or dashes, or a final '.' or '.0', "
            f"and are different items: {pairs}{more}.",
        )
