"""Each command's result, as blocks, rows and a figure."""
