"""The placement methods side by side: against the optimum, at equal time, and in a replay."""
