"""Training that fts-bench does not do itself.

With --trainer or --command, the user's own *training loop* trains each run and returns a score.
With `judge`, the scores come from a table. Either way we never see the network or the data, so
these types stand in for them, and the rest of a study works as it does for a built-in network.
"""
