"""Writes a report's blocks and figures in each output format, escaping any user-supplied text."""
