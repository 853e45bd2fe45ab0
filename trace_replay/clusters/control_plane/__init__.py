"""A real Kubernetes control plane, and cpushare beside it, as child processes."""
