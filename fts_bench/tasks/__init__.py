"""The kinds of problem that a network can be given, each in a file."""
