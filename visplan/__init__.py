"""Teach image editors to solve visual puzzles, and measure whether they really can."""

__version__ = "0.1.0"
