"""A short soak. `python -m tests.soak` runs the long one."""

from tests.soak import Soak


def test_a_short_soak(dsn):
    tally = Soak(dsn, seed=1).run(kills=4)
    assert tally["workers killed"] + tally["workers paused"] == 4
    assert tally["runs: incremental"] + tally["runs: refresh"] > 0
    assert tally["writers' transactions"] > 0
    assert any(what.startswith("partitions") for what in tally)
