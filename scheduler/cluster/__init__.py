"""Our copy of the cluster's pods, namespaces and nodes, and the watches that keep it current."""
