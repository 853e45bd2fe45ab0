"""Embedding-table sharding with SurCo: `python -m examples.sharding --help`."""
