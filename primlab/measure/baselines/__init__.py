"""NumPy and torch as contenders: what a competent user of each would write."""
