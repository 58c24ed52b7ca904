"""What a model publishes, and how it is stored. `writing.write` applies a run's difference; `stored` reads it all."""

from psycopg import sql

from darm_pg.db.connection import Connection, joined

PAGE_TABLES = ("itemset_page", "count_page", "rule_page", "history", "change")
"""Those whose rows each belong to one segment."""
_LIST_TABLES = ("partner_list", "best_seller_list")
RESULT_TABLES = ("home_page", "basket_page", "segment", "item", "item_page", "version", *_LIST_TABLES, *PAGE_TABLES)


def clear(conn: Connection, model_id: int) -> None:
    """Remove a model's results and history. DELETE, since readers would see a TRUNCATE early."""
    delete = sql.SQL("DELETE FROM {} WHERE model_id = {}")
    conn.execute(joined([delete.format(sql.Identifier("darm", table), model_id) for table in RESULT_TABLES], ";"))
