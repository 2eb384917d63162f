"""Checks that run before any training, to refuse a network whose scores would mislead."""
