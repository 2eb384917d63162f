"""Functions that build the `Table`s of a report from a study's means and verdicts."""
