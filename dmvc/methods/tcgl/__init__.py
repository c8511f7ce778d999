"""TCGL: its estimator, its augmented Lagrangian solver and its kernels."""
