"""What each command returns: its numbers, and how they read as tables, rows and a figure."""
