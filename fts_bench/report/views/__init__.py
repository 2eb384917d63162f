"""The result of each command, and the tables and figures that it is made of."""
