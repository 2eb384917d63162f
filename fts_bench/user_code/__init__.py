"""The code that users bring: building it into a network, checking it, and identifying it."""
