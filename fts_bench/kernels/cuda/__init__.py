"""Triton kernels for NVIDIA GPUs.

`dense/` has the training step of the cuda engine, and `elementwise.py` has the fused engine's
activation kernel. Both get the activation itself from `dispatcher.py`.
"""
