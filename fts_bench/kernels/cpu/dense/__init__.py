"""Kernels for single layers: matrix products, attention and normalisation."""
