"""Plumbing that knows nothing of studies: errors, files, random streams, the user's code."""
