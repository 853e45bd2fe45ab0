"""Replays workloads under cpushare and its baselines, in a simulator or on a real control plane."""
