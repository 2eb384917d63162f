"""The tables that results share, built of typed cells."""
