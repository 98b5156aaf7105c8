"""The built-in editor: small enough to train from scratch on a CPU."""
