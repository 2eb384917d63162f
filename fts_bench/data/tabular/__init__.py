"""Interprets a user's table: picks its label and inputs, looks for leaks, and encodes columns."""
