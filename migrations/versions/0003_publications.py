"""Whether the owner has accepted that a publication replicates darm-pg's tables."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("ALTER TABLE darm.installation ADD allows_published boolean NOT NULL DEFAULT false")
