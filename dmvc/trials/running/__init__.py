"""Running a sweep's trials, here or on workers, or exporting them to run elsewhere."""
