"""Loads texts as files, and reads back the baskets."""

import pytest


@pytest.fixture
def load_texts(darm, tmp_path):
    """Write each text or bytes to a file, and load them all."""

    def run(*contents, table="t", **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return darm.load(paths, table=table, **options)

    return run


@pytest.fixture
def take_baskets(conn):
    """The baskets of table t, which is then dropped."""

    def take():
        found = conn.execute("SELECT array_agg(item) FROM t GROUP BY basket").fetchall()
        conn.execute("DROP TABLE t")
        return sorted(sorted(filter(None, items)) for (items,) in found)

    return take
