"""One training loop for every model family, with its config, data and checkpoints."""
