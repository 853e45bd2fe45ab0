"""What every other part uses: names, the clock, tasks and logs."""
