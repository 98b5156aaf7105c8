"""Mazes of four shapes: generate, draw, read a drawing, verify."""
