"""The fused engine: any PyTorch network, with our kernels swapped in for the calls they cover.

Start at `base_engine.py`. The files directly in this folder serve both `cpu/` and `gpu/`.
"""
