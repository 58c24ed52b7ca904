"""Reads a model's itemsets, rules and recommendations. It needs only an analyst's rights, and no NumPy.

Only `compare` and --spread read the source itself, and load NumPy when they do.
"""

from darm_pg.queries.operations import items, itemsets, pairs, rule_changes, rules, segments
from darm_pg.queries.recommending import recommend
from darm_pg.queries.results import Item, Itemset, Pair, Recommendation, Rows, Rule, RuleChange, Segment

__all__ = [
    "Item",
    "Itemset",
    "Pair",
    "Recommendation",
    "Rows",
    "Rule",
    "RuleChange",
    "Segment",
    "items",
    "itemsets",
    "pairs",
    "recommend",
    "rule_changes",
    "rules",
    "segments",
]
