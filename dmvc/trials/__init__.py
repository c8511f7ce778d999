"""Masks, metrics, baselines, sweeps and their statistics."""
