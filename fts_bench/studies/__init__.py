"""Ask the runner for runs, and turn their records into findings."""
