"""Reads delimited text in one pass, a block at a time."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import methodcaller

from darm_pg.errors import DarmError, UsageError
from darm_pg.loading.layout import Layout
from darm_pg.loading.table import HEAD_ROWS, Batch, Table, split_first

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
MAX_ROW_CHARACTERS = 4_000_000

_DETECTED = ",;\t|"
_BLOCK_BYTES = 16_384
_SAMPLE_CHARACTERS = 100_000

# Other programs' formats, whose markers would load as items.
_DIALECTS = {
    r"(?im)^@relation\s": "Weka's ARFF format. Save it as CSV in Weka, and load that with --matrix",
    r"(?m)^@(CONVERTED_FROM_TEXT|ITEM=\d+=)": "SPMF's format with @ITEM names. Write the names in place of the numbers",
    r"(?m)^[\d <>-]+ -1 -2 *$": "SPMF's sequence format. Write a basket per line, without -1 and -2",
    r"(?m)^(\d+ )+\d+:-?[\d.]+:(-?[\d.]+ )+-?[\d.]+ *$": "SPMF's utility format. Cut each line at its first colon",
    r"(?m)\A.*\n((d|discrete|c|continuous|s|string)\t)+(d|discrete|c|continuous|s|string)\n.*\t": (
        "Orange's .tab format. Save it as CSV in Orange, without type annotations"
    ),
}
_SQL_STATEMENT = re.compile(r"(?im)^(create table [^,;]+\(|insert into \S+ *(\(|values\b)|copy .+ from stdin;)")


@dataclass(frozen=True)
class FileFormat:
    """What the user has said about the files; None leaves it to the file."""

    delimiter: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.skip_lines < 0:
            raise UsageError(f"--skip-lines {self.skip_lines} is negative. Give a number of lines.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"--encoding {self.encoding!r} is unknown. Use a name such as cp1252, latin-1 or shift_jis."
            ) from None


def separator(given: str | None, option: str) -> str | None:
    character = SEPARATORS.get(given or "", given)
    if character is not None and (len(character) != 1 or character in '"\r\n'):
        raise UsageError(f"{option} {given!r} is no separator. Give one character, or one of: {', '.join(SEPARATORS)}.")
    return character


def separator_name(character: str) -> str:
    return next((name for name, known in SEPARATORS.items() if known == character), character)


def text_table(name: str, stream: io.BufferedReader | gzip.GzipFile, file_format: FileFormat, layout: Layout) -> Table:
    marked = json.detect_encoding(stream.peek(4))  # It tells the Unicode encodings apart, and no others.
    text = _Text(name, stream, (file_format.encoding or marked) if marked == "utf-8" else marked)
    text.skip(file_format.skip_lines)
    head = text.head()
    if len(head) < HEAD_ROWS and not any(map(str.strip, head)):
        raise DarmError(f"{name} has no lines to load. Export it again, or leave it out.")
    delimiter = file_format.delimiter
    if delimiter is None and _SQL_STATEMENT.search("".join(head)):
        raise DarmError(
            f"{name} is an SQL script, not a file of baskets. Run it in a database with `psql --file`, then name "
            "its table in `darm-pg suggest` or `darm-pg create`. To read it as cells anyway, give --delimiter."
        )
    if layout.is_assumed:
        _refuse_dialects(name, "".join(head)[:_SAMPLE_CHARACTERS])
    if declared := re.fullmatch(rf'"?sep=(.)"?[{_DETECTED}]*\n', head[0]):  # Excel's convention
        delimiter = delimiter or declared[1]
        text.skip(1)
    rivals: list[str] = []
    if delimiter is None:
        delimiter = _detected_delimiter(head)
        rivals = _rival_delimiters(head, delimiter)
        if rivals == [" "] and _is_fimi(name, head):
            delimiter, rivals = " ", []
    if delimiter == " " and not layout.has_columns:
        text.lines = map(methodcaller("replace", "\t", " "), text.lines)
    delimiter = delimiter or ","
    return Table(*split_first(name, text.batches(delimiter)), delimiter=delimiter, rival_delimiters=rivals)


class _Text:
    def __init__(self, name: str, stream: io.BufferedIOBase, encoding: str) -> None:
        self._name = name
        self._skipped = 0
        self._unused = 0
        """How many characters were read since a row last ended."""
        # Undecodable bytes are kept, to be reported with their cell and line.
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        decode = io.IncrementalNewlineDecoder(decoder, translate=True).decode
        self.lines: Iterator[str] = chain.from_iterable(self._blocks(stream, decode))

    def skip(self, count: int) -> None:
        for _ in islice(self.lines, count):
            self._skipped += 1
            self._unused = 0

    def head(self) -> list[str]:
        """The first lines, which stay to be read."""
        head, size = [], 0
        for line in self.lines:
            head.append(line)
            size += len(line)
            self._unused = 0
            if len(head) == HEAD_ROWS or size > MAX_ROW_CHARACTERS:
                break
        self.lines = chain(head, self.lines)
        return head

    def batches(self, delimiter: str) -> Iterator[Batch]:
        """A batch for each block of the file, so that long rows make short batches."""
        reader = csv.reader(self.lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        while True:
            first, rows = self._skipped + reader.line_num + 1, []
            self._unused = 0
            try:
                for row in reader:
                    rows.append(row)
                    if self._unused:
                        break
            except csv.Error as error:
                raise Batch(self._name, first, rows, 0).error(
                    [],
                    f"a quoted cell does not end properly, or is too long ({error}). Put the whole cell in "
                    'quotes and write a quote inside it as "", or name the separator with --delimiter.',
                ) from None
            if not rows:
                return
            yield Batch(self._name, first, rows, self._unused)

    def _blocks(self, stream: io.BufferedIOBase, decode: Callable[[bytes, bool], str]) -> Iterator[list[str]]:
        unfinished: list[str] = []
        line = 1
        for block in chain(iter(partial(stream.read, _BLOCK_BYTES), b""), [b""]):
            if self._unused > MAX_ROW_CHARACTERS + _BLOCK_BYTES:
                raise DarmError(
                    f"{self._name}, line {line}: the row is longer than {MAX_ROW_CHARACTERS:,} characters, which is "
                    "the limit. Check that the file has line breaks, or write it with one row for each item."
                )
            text = decode(block, not block)
            self._unused += len(text)
            end = text.rfind("\n") + 1 if block else len(text)
            if end or not block:
                lines = io.StringIO("".join([*unfinished, text[:end]])).readlines()
                unfinished.clear()
                line += len(lines)
                yield lines
            unfinished.append(text[end:])


def _refuse_dialects(name: str, sample: str) -> None:
    found = next((dialect for pattern, dialect in _DIALECTS.items() if re.search(pattern, sample)), None)
    cells = {cell.strip() for cell in re.split("[,\n]", sample)}
    weighted = {match[1] for cell in cells if (match := re.fullmatch(r"(.+)=[\d.]+", cell))}
    if weighted and (".basket" in name.lower() or weighted & cells):
        found = found or "Orange's basket format. Remove the quantities, as in tea=2"
    if found:
        raise DarmError(f"{name} is in {found}. If every line is a basket as it stands, give --basket-per-line.")


def _detected_delimiter(head: list[str]) -> str:
    # Imported here: it is slow to import, and other commands' help text needs this module.
    from clevercsv.detect import Detector

    sample = re.sub("[\0\ud800-\udfff]", "?", "".join(head)[:_SAMPLE_CHARACTERS])  # The library takes neither.
    dialect = Detector().detect(sample, delimiters=list(_DETECTED))
    return (dialect and dialect.delimiter) or ""


def _rival_delimiters(head: list[str], delimiter: str) -> list[str]:
    lines = [re.sub(r'"[^"]*"', "_", line).strip() for line in head]

    def lines_with(character: str) -> int:
        return sum(character in line for line in lines)

    found = lines_with(delimiter) if delimiter else 0
    rivals = [other for other in _DETECTED if other != delimiter and lines_with(other) > found / 4]
    may_be_spaces = lines_with(" ") > 10 * found or (not found and len(head) == HEAD_ROWS)
    return rivals or [" "] * may_be_spaces


def _is_fimi(name: str, head: list[str]) -> bool:
    text = re.sub(r'"[^"]*"', "_", "".join(head))
    is_named_so = ".dat" in name.rpartition("/")[2].lower() and not re.search(f"[{_DETECTED}]", text)
    return is_named_so or (" " in text and not text.strip("0123456789 \n"))
