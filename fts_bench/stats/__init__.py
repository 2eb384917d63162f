"""The statistics, as pure functions: arrays of scores in, estimates and verdicts out."""
