"""Deciding what to train next, from the runs that have finished."""
