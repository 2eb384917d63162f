"""The options of each command, which the Python functions and the command line share."""
