"""The store: the SQLite file that keeps finished runs, so that none is trained twice."""
