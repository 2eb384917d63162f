"""The sentences of a report: its answer, its caveats, its caption and its methods."""
