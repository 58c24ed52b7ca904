"""Reads and writes a model's results."""

RESULT_TABLES = ("model_array", "item", "itemset", "count_page", "count_history", "version")
