"""Graph clustering: Leiden on a graph between all samples."""
