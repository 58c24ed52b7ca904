"""The worker's state in pages, so that a run reads and writes what it touches.

The arrays that it replaces are not converted. A model without a stamp is rebuilt by its first run with work to
do, which keeps what is published and its history.
"""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.execute(
        """
DROP TABLE darm.model_array;

ALTER TABLE darm.model_state
    ADD common_items bigint NOT NULL DEFAULT 0,
    ADD reread bigint NOT NULL DEFAULT 0,
    ADD baskets_start bigint NOT NULL DEFAULT 0,
    ADD baskets_stop bigint NOT NULL DEFAULT 0,
    ADD has_all_baskets boolean NOT NULL DEFAULT false,
    ADD stamp bigint;

CREATE TABLE darm.home_page (
    model_id integer,
    page bigint,
    part integer,
    largest_count integer NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (model_id, page, part)
);
ALTER TABLE darm.home_page ALTER data SET STORAGE EXTERNAL;

CREATE TABLE darm.basket_page (
    model_id integer,
    page bigint,
    hashes bytea NOT NULL,
    sizes bytea NOT NULL,
    items bytea NOT NULL,
    PRIMARY KEY (model_id, page)
) WITH (toast_tuple_target = 4000);
ALTER TABLE darm.basket_page
    ALTER hashes SET STORAGE EXTERNAL, ALTER sizes SET STORAGE EXTERNAL, ALTER items SET STORAGE EXTERNAL,
    ALTER hashes SET STATISTICS 0, ALTER sizes SET STATISTICS 0, ALTER items SET STATISTICS 0;
"""
    )
