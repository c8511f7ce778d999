"""The first stage: check the input, and turn each view's rows into unit vectors."""
