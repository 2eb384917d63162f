"""Helpers that every layer uses: errors, files, the cache, seeds, and loading a user's code."""
