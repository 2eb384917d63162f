"""Reads a table of runs that were trained elsewhere, for `judge`. Start reading at `rows.py`.

`columns.py` finds the columns with the help of `headings.py`, and `cells.py` parses them.
`repeats.py`, `units.py` and `settings.py` refuse a table that would give a misleading verdict.
A *tracker* is a service such as Weights & Biases or MLflow.
"""
