"""How fast `cpushare serve` is, as kube-scheduler and an operator meet it."""
