"""The cuda engine, which trains many runs of one dense network together on a GPU.

`engine.py` drives it. `stack.py` holds the tensors, `step.py` launches the kernels of one step, and
`self_check.py` tests the compiled kernels before they train anything.
"""
