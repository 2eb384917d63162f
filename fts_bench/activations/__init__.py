"""Activation functions: from what the user types to PyTorch modules and kernel source.

- `parsing.py` reads the value of `-a` into an `Activation`. The value is a built-in name
  (`catalogue.py`), a formula (`formula/`) or the name of PyTorch code (`code_references.py`).
- `modules.py` turns an `Activation` into an `nn.Module`, with `user_layers.py` for the user's code.
- `trace/` turns that module into source code that the fast engines compile.
- `fts/` has Flatten-T Swish as a layer that users can import into their own networks.
"""
