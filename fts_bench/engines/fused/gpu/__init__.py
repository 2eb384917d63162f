"""The fused engine on a GPU: PyTorch's own training step, with the activation in Triton.

`streams.py` trains several runs at once. Each is a `GpuEngine` from `engine.py`, which replays its
step as a CUDA graph (`graph.py`) and launches the activation's kernel through `activation.py`.
"""
