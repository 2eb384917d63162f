"""Read the structure of a network from one recorded forward pass."""
