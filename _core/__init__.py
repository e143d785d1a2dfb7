"""Compiled columns, kernels, chain replay and result matching. No I/O."""
