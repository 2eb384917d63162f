"""Reads a table of runs that were trained elsewhere, for `judge`. Start reading at `rows.py`.

`columns.py` finds the columns, `cells.py` parses them, and `settings.py` looks at the other columns
for signs of an unfair comparison. A *tracker* is a service such as Weights & Biases or MLflow.
"""
