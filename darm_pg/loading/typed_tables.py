"""Parquet files and data frames through Arrow, and workbooks through calamine, as tables of text."""

from __future__ import annotations

import importlib
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count, islice
from typing import Any

from darm_pg.errors import DarmError
from darm_pg.loading.table import FIRST_BATCH_ROWS, Batch, Table, split_first

_CONVERTED_CELLS = 2_000_000
_BATCH_CELLS = 4_000  # Few enough to stay in the processor's cache.
_EXACT_DIGITS = 15  # A longer code has been rounded by being stored as a float.


@contextmanager
def parquet_table(name: str, stream: io.BufferedIOBase) -> Iterator[Table]:
    parquet = _library("pyarrow.parquet", "parquet", name)
    with _arrow_errors(name, "Copy it again, or export it as CSV."):
        file = parquet.ParquetFile(stream)
        yield _arrow_table(name, file.schema_arrow, file.iter_batches(FIRST_BATCH_ROWS))


@contextmanager
def frame_table(name: str, frame: Any) -> Iterator[Table]:
    arrow = _library("pyarrow", "parquet", name)
    with _arrow_errors(name, "Give each column one plain type, as with astype(str)."):
        try:
            reader = arrow.RecordBatchReader.from_stream(frame)
        except (TypeError, ValueError) as error:
            raise arrow.ArrowInvalid(error) from None
        yield _arrow_table(name, reader.schema, reader)


def workbook_table(name: str, stream: io.BufferedIOBase, sheet: str | None, skip_rows: int) -> Table:
    calamine = _library("python_calamine", "excel", name)
    try:
        with calamine.CalamineWorkbook.from_filelike(stream) as workbook:
            sheets = [sheet] if sheet else workbook.sheet_names
            if not set(sheets) <= set(workbook.sheet_names):
                raise DarmError(f"{name} has no sheet {sheet!r}. Give --sheet and one of {workbook.sheet_names}.")
            read = (workbook.get_sheet_by_name(one, load_merged_cells=False) for one in sheets)
            filled = [one for one in read if one.height]
    except calamine.CalamineError as error:
        raise DarmError(
            f"{name} is a ZIP archive, or an Excel workbook that cannot be read ({error}). "
            "Unpack it, or export it as CSV."
        ) from None
    if not filled:
        raise DarmError(f"{name} has no rows to load. Export it again, or leave it out.")
    if len(filled) > 1:
        raise DarmError(f"{name} has several sheets. Give --sheet and one of {[one.name for one in filled]}.")

    def values() -> Iterator[list[Any]]:
        return islice(filled[0].iter_rows(preserve_errors=True), skip_rows, None)

    def batches(rows: Iterator[list[Any]], size: int) -> Iterator[Batch]:
        for first in count(skip_rows + 1, size):
            if not (texts := [list(map(_text, row)) for row in islice(rows, size)]):
                return
            yield Batch(name, first, texts, 4 * _BATCH_CELLS, "row")

    size = _BATCH_CELLS // filled[0].width + 1
    sample = islice(values(), min(250 * size, FIRST_BATCH_ROWS))
    numbers = {at for row in sample for at, value in enumerate(row) if isinstance(value, float)}
    return Table(*split_first(name, batches(values(), size)), number_columns=numbers)


def _library(module: str, extra: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DarmError(f"Reading {name} needs {module}. Run: pip install 'darm-pg[{extra}]'") from None


@contextmanager
def _arrow_errors(name: str, fix: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except pa.ArrowException as error:
        raise DarmError(f"Cannot read {name}: {str(error)[:300]}. {fix}") from None


def _arrow_table(name: str, schema: Any, record_batches: Iterable[Any]) -> Table:
    import numpy as np
    import pyarrow as pa

    # A pandas index without a name only numbers the rows.
    kept = [at for at, heading in enumerate(schema.names) if not heading.startswith("__index_level_")]
    if not kept:
        raise DarmError(f"{name} has no columns. Check the export.")

    def batches() -> Iterator[Batch]:
        yield Batch(name, 0, [[schema.names[at] for at in kept]], 0, "row")
        width, first = len(kept), 1
        many, few = _CONVERTED_CELLS // width + 1, _BATCH_CELLS // width + 1
        for part in (whole.slice(at, many) for whole in record_batches for at in range(0, len(whole), many)):
            cells = np.stack([_arrow_texts(column) for column in part.select(kept).columns], axis=1)
            size = part.nbytes * few // len(part) + _BATCH_CELLS
            for start in range(0, len(part), few):
                yield Batch(name, first + start, cells[start : start + few].tolist(), size, "row")
            first += len(part)

    kinds = [schema.field(at).type for at in kept]
    numbers = {at for at, kind in enumerate(kinds) if pa.types.is_floating(kind) or pa.types.is_decimal(kind)}
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    indexes = {place for place, at in enumerate(kept) if schema.names[at] in index}
    return Table(*split_first(name, batches()), number_columns=numbers, has_names=True, index_columns=indexes)


def _arrow_texts(column: Any) -> Any:
    """An array of a column's cells, in which each distinct value is spelled once."""
    import numpy as np
    import pyarrow as pa

    if pa.types.is_nested(column.type):
        return np.array(list(map(_text, column.to_pylist())), object)
    if pa.types.is_float32(column.type):  # Widened directly, 0.1 would be 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    encoded = column.dictionary_encode()
    texts = np.array([*map(_text, encoded.dictionary.to_pylist()), ""], object)
    return texts[encoded.indices.cast(pa.int64()).fill_null(-1).to_numpy()]


def _text(value: Any) -> str:
    """A value as a clean CSV file would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        if abs(value) >= 10**_EXACT_DIGITS:
            return f"{value:.16e}"
        return str(int(value)) if value.is_integer() else "" if value != value else repr(value)
    if isinstance(value, list | dict):
        return _json(value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return "" if value is None else str(getattr(value, "value", value))  # A workbook's #N/A has a `value`.


_json = json.JSONEncoder(ensure_ascii=False, default=_text).encode
