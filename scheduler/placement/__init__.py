"""Pure functions that say where a waiting pod may run. kube-scheduler has the last word."""
