"""What queries return. Each field is the column of the same name in the `darm` schema."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from darm_pg.errors import DarmError

Row = TypeVar("Row")


@dataclass(slots=True)
class Segment:
    segment: str | None
    baskets: int
    min_count: int


@dataclass(slots=True)
class Item:
    item: str
    label: str | None
    count: int
    support: float
    frequent: bool
    segment: str | None = None
    value: Decimal | None = None


@dataclass(slots=True)
class Itemset:
    items: list[str]
    size: int
    count: int
    support: float
    segment: str | None = None


@dataclass(slots=True)
class Rule:
    """The fields after `lift` are None unless the query names them, or where they would be 0/0."""

    antecedent: list[str]
    consequent: list[str]
    count: int
    support: float
    confidence: float
    lift: float
    leverage: float | None = None
    conviction: float | None = None
    antecedent_count: int | None = None
    consequent_count: int | None = None
    baskets: int | None = None
    size: int | None = None
    jaccard: float | None = None
    cosine: float | None = None
    kulczynski: float | None = None
    imbalance: float | None = None
    certainty: float | None = None
    phi: float | None = None
    chi_squared: float | None = None
    zhang: float | None = None
    odds_ratio: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    redundant: bool | None = None
    segment: str | None = None
    extra: float | None = None
    extra_value: float | None = None
    spread: int | None = None


@dataclass(slots=True)
class Pair:
    """The fields after `segment` are None unless the query names them.

    Those that depend on a direction take the one that the query asks for, or else the more confident.
    """

    item_a: str
    item_b: str
    count: int
    support: float
    confidence_ab: float
    confidence_ba: float
    lift: float
    extra: float
    segment: str | None = None
    count_a: int | None = None
    count_b: int | None = None
    baskets: int | None = None
    confidence: float | None = None
    leverage: float | None = None
    conviction: float | None = None
    jaccard: float | None = None
    cosine: float | None = None
    kulczynski: float | None = None
    imbalance: float | None = None
    certainty: float | None = None
    phi: float | None = None
    chi_squared: float | None = None
    zhang: float | None = None
    odds_ratio: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    spread: int | None = None


@dataclass(slots=True)
class RuleChange:
    """A vanished rule has the measures that it had last."""

    change: Literal["appeared", "vanished"]
    runs_ago: int
    changed_at: datetime
    antecedent: list[str]
    consequent: list[str]
    count: int
    support: float
    confidence: float
    lift: float
    segment: str | None = None


@dataclass(slots=True)
class Recommendation:
    rank: int
    item: str
    confidence: float
    lift: float
    count: int
    antecedent: list[str]
    label: str | None = None
    score: float = 0.0


class Rows(list[Row]):
    """A list of results, with the `columns` that were read and `notes`: why it is empty, or that it is stale."""

    def __init__(self, row_type: type[Row], rows: Iterable[Row], columns: Sequence[str], notes: Sequence[str]) -> None:
        super().__init__(rows)
        self._row_type, self.columns, self.notes = row_type, list(columns), list(notes)

    def to_pandas(self) -> Any:
        pandas = _library("pandas")
        dtypes = {int: "int64", float: "float64", bool: "bool", datetime: "datetime64[us, UTC]"}
        columns = {
            name: pandas.Series(self._values(name), dtype=dtypes.get(kind, object)) for name, kind in self._types()
        }
        return pandas.DataFrame(columns)

    def to_polars(self) -> Any:
        polars = _library("polars")
        dtypes = {datetime: polars.Datetime("us", "UTC"), Decimal: polars.Decimal(scale=self._decimal_places())}
        schema = {name: dtypes.get(kind, kind) for name, kind in self._types()}
        return polars.DataFrame({name: self._values(name) for name in self.columns}, schema)

    def _decimal_places(self) -> int:
        values = [value for name, kind in self._types() if kind is Decimal for value in self._values(name)]
        return max([0, *(-value.as_tuple().exponent for value in values if value is not None)])

    def _values(self, column: str) -> list[Any]:
        return list(map(attrgetter(column), self))

    def _types(self) -> Iterator[tuple[str, Any]]:
        """From the fields, so that a frame has the same types when it is empty or a measure is undefined."""
        hints = get_type_hints(self._row_type)
        for name in self.columns:
            kind = get_args(hints[name])[0] if isinstance(hints[name], UnionType) else hints[name]
            yield name, str if get_origin(kind) is Literal else kind


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise DarmError(f"to_{name}() needs {name}. Install it with `pip install {name}`.") from None
