"""Nodes with no machine behind them, and the kubelet that plays their part."""
