"""Blocks and figures, written in each format. Users' text stays text in all of them."""
