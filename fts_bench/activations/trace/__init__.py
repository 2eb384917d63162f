"""Turn an activation's PyTorch module into a program, which the fast engines compile.

A program (`core/program.py`) is source code without branches or loops that computes the activation
and its derivatives for one element. `tracer.py` records the module's forward and backward pass as
a graph, and `transcriber.py` writes that graph out as source.
"""
