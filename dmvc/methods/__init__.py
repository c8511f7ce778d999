"""The estimators: a small base, and a package for each method."""
