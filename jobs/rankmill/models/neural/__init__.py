"""Listwise neural rankers. Only training imports this package, and with it PyTorch."""
