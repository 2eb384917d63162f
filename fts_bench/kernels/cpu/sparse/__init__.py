"""The CPU training step of a fully connected network, which saves time by skipping exact zeros.

Blank pixels, dropped units and the flat part of ReLU make most inputs, activations and gradients
exactly zero. So every matrix product here is a sparse matrix times a dense one.

Start reading at `step`, which calls `forward`, `losses` and `backward`. `matrices` defines the
operands of the products, and `workspace` allocates them.
"""
