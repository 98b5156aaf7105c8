"""The built-in training algorithms, one to a file."""
