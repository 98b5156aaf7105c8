"""`visplan solve`: find the puzzle, let a model draw, check the drawing, and write what passes.

The check reads the user's picture. It belongs to this package alone: it tells a model nothing, it
draws no answer, and it has no part in any score.
"""
