"""From the user's options to the activations and tasks of a study."""
