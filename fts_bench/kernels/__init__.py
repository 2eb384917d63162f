"""Arithmetic only: the kernels that the engines call."""
