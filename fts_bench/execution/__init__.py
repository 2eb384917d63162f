"""Turns the runs that a study asks for into records: reuses stored ones, and trains the rest.

Start at `runner.py`.
"""
