"""CPU kernels for single layers: matrix products, attention, normalisation and gating.

They are written in Numba with explicit SIMD vectors of `LANES` = 16 floats, and they take raw
addresses. Each file ends with its launchers: the Python functions that call them on tensors.
"""
