"""`cpushare record`: a cluster's workload as a CSV file of pods, by watching or from Prometheus."""
