"""What `cpushare serve`, `restore` and `explain` do."""
