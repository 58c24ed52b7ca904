"""Kernels, the cache of their machine code, and the arrays and threads that they work with."""
