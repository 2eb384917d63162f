"""Build a run's network: call its builder, and put in the activation under test."""
