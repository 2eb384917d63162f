"""A whole stack of runs in fused Triton kernels, replayed as CUDA graphs."""
