"""The store: the SQLite file that keeps finished runs, so that none is trained twice.

`database.py` has the file's format, `run_store.py` is what a study uses, and `maintenance.py`
serves the `runs` commands.
"""
