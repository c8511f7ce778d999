"""CISCAL: its estimator, its three solvers and their kernels."""
