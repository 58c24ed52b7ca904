"""Numba kernels. Call them through `darm_pg.native.compiled`, which does not import Numba.

A kernel takes integers and contiguous one-dimensional arrays, and returns an integer. It allocates
nothing and raises nothing: its caller brings the output and scratch arrays. A module here imports
only from `common`, since its cached machine code is keyed by those two files.
"""
