"""The fused engine on a CPU."""
