"""Assign waiting pods to nodes, to maximise the sum of the nodes' optimal values."""
