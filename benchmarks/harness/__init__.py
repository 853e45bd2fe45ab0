"""Benchmarks of the replay harness: its readers, the simulator, the report, and the soak."""
