"""What a fitted model's clusters mean, how far to trust them, and what they imply."""
