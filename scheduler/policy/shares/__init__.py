"""How a node's CPU is divided, and how a running pod gets its new share."""
