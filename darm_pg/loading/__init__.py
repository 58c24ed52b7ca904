"""Loads files and data frames of baskets, in any common layout, into a table."""

from darm_pg.loading.operation import LoadResult, load

__all__ = ["LoadResult", "load"]
