"""Whether a traced program may train in place of an activation's own code."""
