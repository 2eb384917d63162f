"""Turns a finished study into text, documents and figures.

`views/` has each command's result. It builds a list of blocks (`blocks.py`) from `tables/` and the
sentences in `wording/`. `render/` then writes those blocks in each output format.
"""
