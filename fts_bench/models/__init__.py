"""The built-in networks.

`registry.py` lists their names, and `architectures.py` describes each one. Neither imports torch.
The other files hold the networks themselves, in plain PyTorch.
"""
