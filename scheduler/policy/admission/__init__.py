"""Which waiting pod goes next, and on which node."""
