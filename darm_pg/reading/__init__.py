"""Reads rows in bulk binary form and turns them into baskets."""
