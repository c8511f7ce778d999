"""Which trials to run, on which data, checked before any of them runs."""
