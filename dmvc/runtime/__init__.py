"""Row blocks, stores, executors, checkpoints and memory plans."""
