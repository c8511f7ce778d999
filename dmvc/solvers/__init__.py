"""The driver's loop and the steps of each method."""
