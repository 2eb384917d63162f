"""The training step of a dense network, which skips exact zeros."""
