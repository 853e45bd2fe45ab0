"""Gangs: their wait in the simulator, and their starts on a real control plane."""
