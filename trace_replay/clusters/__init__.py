"""Real Kubernetes control planes, the virtual nodes on them, and replays against them."""
