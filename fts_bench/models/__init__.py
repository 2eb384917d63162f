"""The built-in networks.

`registry.py` lists their names, and `architectures.py` describes each one. Neither imports torch.
The other files hold the networks themselves, in plain PyTorch.

When an activation is the user's own code, the hash under which its runs are stored covers the whole
network, down to the names of its classes and attributes. Renaming one makes those runs train again.
"""
