"""The fused engine on a GPU."""
