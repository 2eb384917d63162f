"""Everything about Chieng et al. 2018: its presets, its claims and their reproduction."""
