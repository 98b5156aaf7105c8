"""Jigsaw: a picture cut into square tiles and shuffled."""
