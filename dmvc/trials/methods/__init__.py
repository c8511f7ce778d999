"""What a sweep compares: estimators, functions, outside programs and imported labels."""
