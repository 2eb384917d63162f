"""Statistics, convergence and the paper's claims: pure functions on records."""
