"""Which pods are members of which gang, and how many members each needs."""
