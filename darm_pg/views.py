"""The public views as SQLAlchemy Core tables: `select(views.rules).where(views.rules.c.lift > 2)`.

They have a MetaData of their own, so that your `create_all` and your migrations leave them alone.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from darm_pg.models.arguments import many

metadata = sa.MetaData(schema="darm")

_Type = sa.types.TypeEngine[Any]
_TEXT, _TEXTS, _FLAG = sa.Text(), ARRAY(sa.Text()), sa.Boolean()
_INTEGER, _COUNT, _MEASURE, _SHARE = sa.Integer(), sa.BigInteger(), sa.Double[float](), sa.Numeric[Any]()
_INSTANT = sa.DateTime(timezone=True)


def _columns(*groups: tuple[str, _Type]) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type) for names, column_type in groups for name in names.split()]


def _view(name: str, *groups: tuple[str, _Type]) -> sa.Table:
    return sa.Table(name, metadata, *_columns(("model", _TEXT), *groups))


_ITEMSET = (("items", _TEXTS), ("size", _INTEGER), ("count", _COUNT), ("support", _MEASURE), ("segment", _TEXT))
_RULE = (("antecedent consequent", _TEXTS), ("count", _COUNT), ("support confidence lift", _MEASURE))
_SIDES = (("antecedent_count consequent_count baskets", _COUNT), ("size", _INTEGER))

frequent_itemsets = _view("frequent_itemsets", *_ITEMSET)
semi_frequent_itemsets = _view("semi_frequent_itemsets", *_ITEMSET)
closed_itemsets = _view("closed_itemsets", *_ITEMSET)
maximal_itemsets = _view("maximal_itemsets", *_ITEMSET)
items = _view(
    "items",
    ("item label", _TEXT),
    ("count", _COUNT),
    ("support", _MEASURE),
    ("frequent", _FLAG),
    ("segment", _TEXT),
    ("value", _SHARE),
)
segments = _view("segments", ("segment", _TEXT), ("baskets min_count", _COUNT))
pairs = _view(
    "pairs",
    ("segment item_a item_b", _TEXT),
    ("count", _COUNT),
    ("support confidence_ab confidence_ba lift extra", _MEASURE),
    ("count_a count_b baskets", _COUNT),
    ("p_value p_adjusted", _MEASURE),
)
rules = _view(
    "rules",
    *_RULE,
    ("leverage conviction", _MEASURE),
    *_SIDES,
    ("jaccard cosine kulczynski imbalance certainty phi chi_squared zhang odds_ratio p_value p_adjusted", _MEASURE),
    ("redundant", _FLAG),
    ("segment", _TEXT),
    ("extra extra_value", _MEASURE),
)
rule_changes = _view(
    "rule_changes",
    ("change", _TEXT),
    ("runs_ago", _INTEGER),
    ("changed_at", _INSTANT),
    *_RULE,
    *_SIDES,
    ("segment", _TEXT),
    ("count_before count_after antecedent_count_before antecedent_count_after line_before line_after", _COUNT),
)
models = _view(
    "models",
    ("source_table", _TEXT),
    ("basket", _TEXTS),
    ("item items filter header", _TEXT),
    ("header_key", _TEXTS),
    ("header_filter", _TEXT),
    ("window_length", sa.Interval()),
    ("time_column time_zone", _TEXT),
    ("exclude", _TEXTS),
    ("max_basket_size", _INTEGER),
    ("labels label_key label", _TEXT),
    ("min_support", _SHARE),
    ("min_count", _COUNT),
    ("min_confidence decrement", _SHARE),
    ("max_length", _INTEGER),
    ("max_consequent", _TEXT),
    ("max_itemsets", _COUNT),
    ("created_at", _INSTANT),
    ("miner segment value", _TEXT),
)
status = _view(
    "status",
    ("baskets pending", _COUNT),
    ("last_success_at", _INSTANT),
    ("last_error", _TEXT),
    ("frequent semi_frequent", _COUNT),
    ("stale", _FLAG),
    ("max_itemsets", _COUNT),
    ("window_start window_end", _INSTANT),
    ("held_back", _COUNT),
)
runs = _view(
    "runs",
    ("mode reason", _TEXT),
    ("baskets deleted inserted baskets_read frequent semi_frequent", _COUNT),
    ("seconds", _MEASURE),
    ("started_at", _INSTANT),
    ("id", _COUNT),
)


def recommend(
    model: str,
    cart: Iterable[object] | sa.ColumnElement[Any],
    k: int | None = 10,
    *,
    segment: object = None,
    fill: bool = True,
) -> sa.TableValuedAlias:
    """`darm.recommend` as something to select from or join to. The cart is a collection, or an array column."""
    if not isinstance(cart, sa.ColumnElement):
        cart = sa.cast([str(item) for item in many(cart) if item is not None], _TEXTS)
    if segment is not None and not isinstance(segment, sa.SQLColumnExpression):
        segment = str(segment)
    columns = _columns(
        ("rank", _INTEGER),
        ("item", _TEXT),
        ("confidence lift", _MEASURE),
        ("count", _COUNT),
        ("antecedent", _TEXTS),
        ("score", _MEASURE),
    )
    arguments = (sa.cast(model, _TEXT), cart, sa.cast(k, _INTEGER), sa.cast(segment, _TEXT), bool(fill))
    return sa.func.darm.recommend(*arguments).table_valued(*columns)


def rules_with(model: str, item: object, segment: object = None) -> sa.TableValuedAlias:
    """`darm.rules_with` as something to select from or join to. The item is a value, or a column."""
    arguments = (sa.cast(v if v is None or isinstance(v, sa.ColumnElement) else str(v), _TEXT) for v in (item, segment))
    columns = (sa.Column(column.name, column.type) for column in rules.c)
    return sa.func.darm.rules_with(sa.cast(model, _TEXT), *arguments).table_valued(*columns)


def include_name(name: str | None, type_: str, parent_names: object) -> bool:
    """For `context.configure(include_name=...)` in Alembic: keeps autogenerate out of the `darm` schema."""
    return not (type_ == "schema" and name == "darm")
