"""The private tables. Users query the views instead; each row of `log` also has a table of its own."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, OID, REGCLASS

metadata = sa.MetaData(schema="darm")


def _required(name: str, column_type: Any, *arguments: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, *arguments, nullable=False, **options)


def _key(name: str, column_type: Any = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, column_type, primary_key=True, autoincrement=False)


installation = sa.Table(
    "installation",
    metadata,
    _key("release", sa.Text),
    _required("sql_digest", sa.Text),
    _required("allows_published", sa.Boolean, server_default=sa.false()),
)

model = sa.Table(
    "model",
    metadata,
    sa.Column("id", sa.Integer, sa.Identity(), primary_key=True),
    _required("name", sa.Text, unique=True),
    _required("settings", JSONB),
    _required("source", JSONB),
    _required("feeds", ARRAY(sa.Integer)),
    _required("confidence_numerator", sa.BigInteger),
    _required("confidence_denominator", sa.BigInteger),
    _required("created_at", sa.DateTime(timezone=True), server_default=sa.func.now()),
)

# A captured table. One without a name is a capture of release 0.1.0 that has yet to be removed.
capture = sa.Table(
    "capture",
    metadata,
    sa.Column("id", sa.Integer, sa.Identity(), primary_key=True),
    sa.Column("table_name", sa.Text, unique=True),
    _required("epoch", sa.Integer, server_default="0"),
)

# A log with a `feed_id` holds the changes that were pending for that feed at the upgrade from 0.1.0.
log = sa.Table(
    "log",
    metadata,
    sa.Column("id", sa.Integer, sa.Identity(), primary_key=True),
    _required("capture_id", sa.Integer),
    sa.Column("feed_id", sa.Integer),
    _required("columns", JSONB),
    _required("index_level", sa.Integer),
    sa.Column("print", sa.Text),
)

# What one model needs of one captured table.
feed = sa.Table(
    "feed",
    metadata,
    sa.Column("id", sa.Integer, sa.Identity(), primary_key=True),
    _required("model_id", sa.Integer),
    _required("capture_id", sa.Integer),
    _required("columns", ARRAY(sa.Text)),
)

# How far a feed has read. The snapshot is a pg_snapshot in text.
place = sa.Table("place", metadata, _key("feed_id"), _required("epoch", sa.Integer), _required("snapshot", sa.Text))

# Apart from `model`, so that a worker can write results but not settings.
model_state = sa.Table(
    "model_state",
    metadata,
    _key("model_id"),
    _required("version", sa.Integer),
    _required("baskets", sa.BigInteger),
    _required("frequent_line", sa.BigInteger),
    _required("semi_frequent_line", sa.BigInteger),
    _required("frequent", sa.BigInteger),
    _required("semi_frequent", sa.BigInteger),
    _required("occurrences", sa.BigInteger),
    _required("largest_bound", sa.BigInteger),
    sa.Column("window_edges", ARRAY(sa.Text)),
    _required("adopted", JSONB),
    _required("last_success_at", sa.DateTime(timezone=True)),
    *(
        _required(name, sa.BigInteger, server_default="0")
        for name in ("common_items", "reread", "baskets_start", "baskets_stop")
    ),
    _required("has_all_baskets", sa.Boolean, server_default="false"),
    sa.Column("stamp", sa.BigInteger),
)

# The worker's own state; see results/private/. A page's parts are read in order, and part 1 is whole.
home_page = sa.Table(
    "home_page",
    metadata,
    _key("model_id"),
    _key("page", sa.BigInteger),
    _key("part"),
    _required("largest_count", sa.Integer),
    _required("data", sa.LargeBinary),
)

basket_page = sa.Table(
    "basket_page",
    metadata,
    _key("model_id"),
    _key("page", sa.BigInteger),
    *(_required(name, sa.LargeBinary) for name in ("hashes", "sizes", "items")),
)

# A model without --segment has one, with id 0 and no name. `pages` is how many pages of itemsets it has.
segment = sa.Table(
    "segment",
    metadata,
    _key("model_id"),
    _key("id"),
    *(_required(name, sa.BigInteger) for name in ("baskets", "frequent_line", "semi_frequent_line")),
    *(_required(name, sa.Integer) for name in ("items", "frequent", "semi_frequent", "pages")),
    sa.Column("name", sa.Text(collation="C")),
    sa.Index("segment_name", "name", postgresql_using="hash"),
)

item = sa.Table(
    "item",
    metadata,
    _key("model_id"),
    _key("id"),
    _required("name", sa.Text(collation="C")),
    _required("segment_id", sa.Integer),
    # A name may be too long for an index. The planner cannot mistake this one for the primary key.
    sa.Index("item_name", sa.text("((model_id::bigint << 32) + segment_id)"), sa.text("hashtext(name)")),
)

# Item i is number i % 256 on page i / 256. A bytea here and below is integers as int4send writes them, which the
# worker reads many times faster than an array. `singles` has the id of the itemset that holds just that item,
# or 0, and `sums` the items' values with commas between them.
item_page = sa.Table(
    "item_page",
    metadata,
    _key("model_id"),
    _key("page"),
    _required("has_room", sa.Boolean),
    _required("singles", sa.LargeBinary),
    _required("counts", sa.LargeBinary),
    sa.Column("sums", sa.Text),
    sa.Index("item_page_with_room", "model_id", "page", postgresql_where=sa.text("has_room")),
)


def _page(name: str, *columns: sa.Column[Any] | sa.Index) -> sa.Table:
    """Itemset i of a segment is in slot i % 64 of page i / 64. Pages are numbered from 1, without gaps."""
    return sa.Table(name, metadata, _key("model_id"), _key("segment_id"), _key("page"), *columns)


# An itemset is written once, and stays while any remembered version has it at the semi-frequent line.
itemset_page = _page(
    "itemset_page",
    _required("sizes", sa.LargeBinary),  # A byte for each slot.
    _required("starts", ARRAY(sa.SmallInteger)),  # How many members come before each slot's.
    sa.Column("split_starts", ARRAY(sa.Integer)),  # The same for splits, if that differs.
    # Each member is a position in the next three columns, 7 bits in each of two bytes. Only the first byte has its top
    # bit set, so that a search for a member cannot match across two.
    _required("members", sa.LargeBinary),
    _required("names", ARRAY(sa.Text(collation="C"))),
    _required("items", sa.LargeBinary),
    _required("item_keys", ARRAY(sa.BigInteger)),
    _required("sides", sa.LargeBinary),  # For each split, the id of its antecedent and that of its consequent.
    sa.Index("itemset_page_items", "item_keys", postgresql_using="gin"),
)

# results/counts.py explains `ranges`. From version `opens` on, the page has enough free ids to be filled again.
count_page = _page(
    "count_page",
    sa.Column("opens", sa.Integer),
    _required("counts", ARRAY(sa.Integer)),
    _required("ranges", sa.LargeBinary),
    sa.Index("count_page_with_room", "model_id", "segment_id", "opens", postgresql_where=sa.text("opens IS NOT NULL")),
)

# The splits that are rules. A whole is the consequent's size * 8192 + the itemset's size * 128 + its slot + 1.
rule_page = _page(
    "rule_page",
    *(_required(name, ARRAY(sa.Integer)) for name in ("distinct_consequents", "wholes", "antecedents", "consequents")),
)

# For darm.recommend. `members` are item ids, and no item that they leave out has a count above the cutoff. `partners`
# repeats the members that are shown, which come first and in the order of their weights.
partner_list = sa.Table(
    "partner_list",
    metadata,
    _key("model_id"),
    _key("item_id"),
    *(_required(name, sa.Integer) for name in ("segment_id", "count", "cutoff")),
    _required("name", sa.Text(collation="C")),
    *(_required(name, ARRAY(sa.Integer)) for name in ("partners", "weights")),
    *(_required(name, sa.LargeBinary) for name in ("members", "counts")),
    sa.Index("partner_list_name", sa.text("hashtextextended(name, model_id::bigint)"), "segment_id"),
)

best_seller_list = sa.Table(
    "best_seller_list",
    metadata,
    _key("model_id"),
    _key("segment_id"),
    *(_required(name, sa.Integer) for name in ("baskets", "cutoff")),
    _required("model", sa.Text),
    sa.Column("segment", sa.Text(collation="C")),
    *(_required(name, sa.LargeBinary) for name in ("members", "counts")),
    _required("names", ARRAY(sa.Text(collation="C"))),
    sa.Index("best_seller_list_name", "model", sa.text("hashtext(COALESCE(segment, ''::text))")),
)

version = sa.Table(
    "version",
    metadata,
    _key("model_id"),
    _key("version"),
    _required("saved_at", sa.DateTime(timezone=True)),
    _required("confidence_numerator", sa.BigInteger),
    _required("confidence_denominator", sa.BigInteger),
)

# What a version replaced. `counts` has an id and its former count for each itemset that changed, which
# results/history.py compresses if there are many.
history = sa.Table(
    "history",
    metadata,
    *map(_key, ("model_id", "version", "segment_id")),
    _required("baskets", sa.BigInteger),
    _required("frequent_line", sa.BigInteger),
    _required("counts", sa.LargeBinary),
)

change = sa.Table(
    "change",
    metadata,
    *map(_key, ("model_id", "version", "segment_id")),
    *(_required(name, sa.BigInteger) for name in ("baskets_before", "baskets_after", "line_before", "line_after")),
    _required("rules", sa.LargeBinary),
)

run = sa.Table(
    "run",
    metadata,
    _key("model_id"),
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    _required("started_at", sa.DateTime(timezone=True)),
    _required("mode", sa.Text),
    _required("reason", sa.Text),
    *(
        sa.Column(name, sa.BigInteger)
        for name in ("baskets", "deleted", "inserted", "baskets_read", "frequent", "semi_frequent")
    ),
    _required("seconds", sa.Double),
)

# What darm.apply_privileges() has given.
granted = sa.Table(
    "granted",
    metadata,
    sa.Column("role_oid", OID),
    sa.Column("role", sa.Text),
    sa.Column("privilege", sa.Text),
    _required("object", sa.Text),
    sa.Column("relation", REGCLASS),
)

# What each kind of role may do; the files in `sql/` fill it.
privilege = sa.Table("privilege", metadata, _key("kind", sa.Text), _key("privileges", sa.Text), _key("object", sa.Text))

# Items are names, not ids, so that a policy outlives their erasure. A rule's `items` are both of its sides.
policy = sa.Table(
    "policy",
    metadata,
    sa.Column("id", sa.Integer, sa.Identity(), primary_key=True),
    _required("model_id", sa.Integer, sa.ForeignKey(model.c.id, ondelete="CASCADE")),
    _required("audience", sa.Text),
    _required("items", ARRAY(sa.Text(collation="C"))),
    _required("consequent", ARRAY(sa.Text(collation="C"))),
    sa.Column("confidence_numerator", sa.BigInteger),
    sa.Column("confidence_denominator", sa.BigInteger),
    _required("created_at", sa.DateTime(timezone=True), server_default=sa.func.now()),
    sa.Column("query", JSONB),
)

# An audience's last release of a segment, with the itemsets that it was made from. A withdrawn one has no schema.
release = sa.Table(
    "release",
    metadata,
    _required("model_id", sa.Integer, sa.ForeignKey(model.c.id)),
    _required("audience", sa.Text),
    _required("number", sa.Integer),
    _required("published_at", sa.DateTime(timezone=True)),
    sa.Column("schema_name", sa.Text),
    _required("made_schema", sa.Boolean),
    _required("settings", JSONB),
    *(_required(name, sa.BigInteger) for name in ("baskets", "itemsets", "rules")),
    _required("names", ARRAY(sa.Text)),
    _required("arrays", sa.LargeBinary),
    sa.Column("id", sa.Integer, sa.Identity(), primary_key=True),
    sa.Column("segment", sa.Text),
    sa.Column("involving", JSONB),
    sa.Column("labels", ARRAY(sa.Text)),
)
