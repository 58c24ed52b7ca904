"""What the demo works on: the generated shop, or the user's files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from darm_pg import loading, suggesting
from darm_pg.db.connection import Database, scalar
from darm_pg.demo import shop
from darm_pg.errors import DarmError
from darm_pg.output import counted

_LOADED: dict[str, Any] = {"table": "baskets", "basket": "basket", "item": "item"}


@dataclass(frozen=True)
class DemoData:
    model: str
    options: dict[str, Any]
    """What `create` takes."""
    notes: list[str]
    oldest: str
    """The rows to delete, as FROM and WHERE."""
    oldest_in_words: str
    rule_filter: str = ""
    restore: bool = False
    """Put the deleted rows back, so that the rules shown are those of the whole input."""


def generated_shop(database: Database, orders: int, thresholds: Mapping[str, Any]) -> DemoData:
    first_day = date.today() - timedelta(shop.DAYS)
    lines = shop.fill_shop(database, orders, first_day)
    source = {"table": "sales", "basket": "order_id", "item": "product"}
    default = {} if _has_line(thresholds) else {"min_support": "0.1%"}
    return DemoData(
        "shop",
        {**source, **default, **thresholds},
        [
            f"A grocer's last {shop.DAYS} days, generated: {orders:,} orders with {lines:,} lines. The oldest day was",
            "barbecue weather. A view names the product behind each line's SKU:",
            "",
            *shop.VIEW.splitlines(),
        ],
        f"FROM orders WHERE ordered_on < '{first_day + timedelta(1)}'",
        "the oldest day's orders, and by cascade their lines",
        rule_filter=" AND cardinality(antecedent) = 1",
    )


def loaded_files(
    database: Database, files: Sequence[str], file_options: Mapping[str, Any], thresholds: Mapping[str, Any]
) -> DemoData:
    loaded = loading.load(database, files, table="baskets", **file_options)
    notes = [f"{counted(loaded.rows, 'row')}, now in baskets({', '.join(loaded.columns)}).", *loaded.notes]
    if not _has_line(thresholds):
        suggestion = _suggestion(database, thresholds)
        thresholds = {**(suggestion.options or {}), **thresholds}
        notes += ["The thresholds below are `darm-pg suggest`'s choice.", suggestion.reason]
    with database.transaction(pinned=False) as conn:
        hundredth = scalar(conn, "SELECT greatest(count(DISTINCT basket) / 100, 1) FROM baskets")
    return DemoData(
        "demo",
        {**_LOADED, **thresholds},
        notes,
        f"FROM baskets WHERE basket IN (SELECT DISTINCT basket FROM baskets ORDER BY 1 LIMIT {hundredth})",
        "a few baskets from this copy",
        restore=True,
    )


def _suggestion(database: Database, thresholds: Mapping[str, Any]) -> suggesting.Suggestion:
    options: Any = {name: value for name, value in thresholds.items() if name != "max_consequent"}
    suggestion = suggesting.suggest(database, **_LOADED, **options)
    if suggestion.options is None:
        raise DarmError(f"{suggestion.reason}\nTo go on regardless, give --min-support or --min-count.")
    return suggestion


def _has_line(thresholds: Mapping[str, Any]) -> bool:
    return bool({"min_support", "min_count"} & thresholds.keys())
