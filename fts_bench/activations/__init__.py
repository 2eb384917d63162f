"""Activation functions: each is defined once, in PyTorch, and traced for the fast engines."""
