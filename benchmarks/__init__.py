"""Measurements of cpushare beside its peers; `cpushare bench` runs them."""
