"""The kernels of one training step, for many runs of the same dense network at once.

In the order of launch they are `gather`, `forward` for each layer, `loss`, and then `backward` and
`activation_parameters` for each layer in reverse. `layout.py` describes the tensors that they
share, and `update.py` has the optimizer's step. `engines/cuda/step.py` launches them.
"""
