# For `cpushare serve --config`. Every key is optional; docs/configuration.md lists them all.
version: 1
namespaces:
  allow: [ci, "team-*"] # pods elsewhere are scheduled, but never resized
  weights:
    team-research: 2 # twice the CPU of another namespace, when both want more
pods:
  defaults:
    alpha: 0.5
  caps:
    alpha: {min: 0.1}
    beta: {max: 2}
policy:
  headroom: 0.1
