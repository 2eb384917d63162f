"""The user's own training loop: a Python function (--trainer) or a program (--command).

This package checks and describes a loop. `engines/external/` runs it.
"""
