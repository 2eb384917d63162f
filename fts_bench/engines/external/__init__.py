"""The engine that hands a run to the user's own training loop. Start at `engine.py`."""
