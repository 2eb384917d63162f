"""Handles the activations and networks that users write in PyTorch.

`networks/` builds a run's network with the activation under test in it. `analysis/` reads a
network's structure, and `checks/` refuses one whose scores would mislead. `activations/` decides
whether an activation can be compiled. `fingerprint.py` hashes the code, so that stored runs are
reused only while it is unchanged.
"""
