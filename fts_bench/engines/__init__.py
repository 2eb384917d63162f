"""Engines advance runs by batches. All of them start from the same weights and masks."""
