"""Flatten-T Swish (FTS) as a PyTorch function and layer, for use in any model.

`layer.py` is the public interface. It calls `fused.py` on a GPU and `definition.py` elsewhere.
"""
