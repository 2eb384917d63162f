"""Flatten-T Swish for anyone's model."""
