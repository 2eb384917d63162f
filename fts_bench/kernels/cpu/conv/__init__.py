"""CPU kernels for 2-D convolutions of channels-last images, written in Numba.

There are two algorithms: direct.py for any filter and stride, and winograd.py for 3 × 3 filters
at stride 1. Each ends with its launchers, `forward` and `backward`, which take tensors.
"""
