"""Results as files: tables of labels, and a run's folder."""
