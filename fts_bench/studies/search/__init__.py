"""`search`: race many candidate activations on held-out data, and confirm the best few once.

`race.py` is the procedure. The other modules supply its candidates and its stages.
"""
