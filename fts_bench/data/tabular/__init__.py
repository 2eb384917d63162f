"""What the columns of a table mean, what could spoil a verdict on it, and how it is encoded."""
