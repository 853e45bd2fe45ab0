"""The scheduler: a pure policy, and the Kubernetes edge around it."""
