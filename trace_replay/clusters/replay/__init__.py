"""Replays on a real control plane."""
