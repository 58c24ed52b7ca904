"""The refusal at --max-itemsets speaks in the model's own options."""

import pytest

from darm_pg import DarmError
from tests.support.oracle import LINES, fill


def test_it_names_no_length_beyond_the_models_and_a_count_for_a_count(darm, conn):
    fill(conn, ["abcdefghij"] * 4 + ["ab"] * 20)
    with pytest.raises(DarmError) as raised:
        darm.create("m", **LINES, min_count=3, max_length=3, max_itemsets=60)
    assert "These would fit: --max-length 2 (55 itemsets); or --min-count 6 (3 itemsets)." in str(raised.value)
    assert "has 10 items. These" in str(raised.value)
