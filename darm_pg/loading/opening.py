"""Opens a file or a data frame with the reader that its first bytes call for."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol, runtime_checkable

from darm_pg.errors import DarmError
from darm_pg.loading.layout import Layout
from darm_pg.loading.table import Table
from darm_pg.loading.text_tables import FileFormat, text_table
from darm_pg.loading.typed_tables import frame_table, parquet_table, workbook_table

_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1\x15"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_FORMATS = {
    b"PGDMP\x01": "a pg_dump archive",
    b"SQLite f": "an SQLite database",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY": "a bzip2 archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
}


@runtime_checkable
class Frame(Protocol):
    """A data frame of pandas, Polars or any other library that speaks Arrow."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


def name_of(source: Path | Frame) -> str:
    return str(source) if isinstance(source, Path) else "the data frame"


@contextmanager
def opened(source: Path | Frame, file_format: FileFormat, layout: Layout) -> Iterator[Table]:
    name = name_of(source)
    try:
        with ExitStack() as stack:
            if not isinstance(source, Path):
                yield stack.enter_context(frame_table(name, source))
                return
            stream: io.BufferedReader | gzip.GzipFile = stack.enter_context(source.open("rb"))
            if stream.peek(2).startswith(_GZIP):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            start = stream.peek(8)
            for signature, kind in _OTHER_FORMATS.items():
                if start.startswith(signature):
                    raise DarmError(f"{name} is {kind}, not text. Unpack it, or export it as CSV.")
            if start.startswith((_PARQUET, *_WORKBOOKS)) and not source.is_file():
                raise DarmError(f"{name} is a pipe, from which only text can be read. Save it as a file first.")
            if start.startswith(_PARQUET):
                yield stack.enter_context(parquet_table(name, stream))
            elif start.startswith(_WORKBOOKS):
                yield workbook_table(name, stream, file_format.sheet, file_format.skip_lines)
            else:
                yield text_table(name, stream, file_format, layout)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise DarmError(
            f"{name} is cut short, damaged or in another encoding ({error}). Copy it again, or give --encoding."
        ) from None
    except OSError as error:
        raise DarmError(f"Cannot read {name}: {error.strerror or error}. Name a file that you may read.") from None
