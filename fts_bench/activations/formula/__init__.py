"""Activations written as formulas, such as `x*sigmoid(beta*x):beta=2`."""
