"""Activations written as formulas, such as `x*sigmoid(beta*x):beta=2`.

`notation.py` rewrites mathematical notation as Python's, `syntax.py` parses and checks the result,
`parameter_values.py` reads what follows the colon, and `module.py` evaluates it with PyTorch.
"""
