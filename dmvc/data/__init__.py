"""Multi-view data, in memory or read by row block, and the checks on its shapes and values."""
