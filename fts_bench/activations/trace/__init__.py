"""Turn a PyTorch activation into straight-line source, which the fast engines compile."""
