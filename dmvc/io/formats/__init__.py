"""One module for each format of arrays: a file in, its variables or matrices out."""
