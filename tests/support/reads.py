"""How many rows of the user's tables a command reads, by the server's own counters."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from darm_pg.reading import fetching
from darm_pg.results import runs

_COUNTERS = """SELECT relname, seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_xact_user_tables
               WHERE schemaname <> 'darm'"""


@contextmanager
def rows_read():
    """Gives a Counter by table, for the runs inside. The counters are a session's own, so only one is used."""
    read, record, enter = Counter(), runs.record, fetching.Readers.__enter__
    before = {}

    def entering(readers):
        before.setdefault("counts", Counter(dict(readers._snapshot.conn.execute(_COUNTERS).fetchall())))
        return enter(readers)

    def recording(conn, run):
        after = Counter(dict(conn.execute(_COUNTERS).fetchall()))
        read.update(after - before.pop("counts", after))
        return record(conn, run)

    with (
        patch.object(fetching, "MAX_CONNECTIONS", 1),
        patch.object(fetching.Readers, "__enter__", entering),
        patch.object(runs, "record", recording),
    ):
        yield read
