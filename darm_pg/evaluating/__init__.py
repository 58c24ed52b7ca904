"""How well a model recommends, going by baskets that it has not seen."""

from darm_pg.evaluating.operation import Evaluation, Score, evaluate

__all__ = ["Evaluation", "Score", "evaluate"]
