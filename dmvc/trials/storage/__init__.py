"""A sweep's folder: its journal of trials, and the manifest of what each name means."""
