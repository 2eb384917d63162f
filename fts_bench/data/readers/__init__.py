"""From files and Python objects to arrays or sheets of cells. No column has a meaning yet."""
