"""One reader for each format. It returns arrays (`Raw`) or a table's cells (`Sheet`).

`paths.py` picks the reader. Deciding which columns are labels or inputs is left to `tabular/`.
"""
