"""The commands as Python functions. `requests` holds their options, and imports nothing heavy."""
