"""From a study's finished runs to its findings."""
