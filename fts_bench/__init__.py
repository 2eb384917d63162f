"""Is this activation function really better than ReLU?"""

__version__ = "0.1.0"
