"""TCGL: tensorised consensus graph learning. docs/methods.md gives the model."""
