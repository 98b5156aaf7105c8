"""Sudoku: fill a grid so that each row, column and box holds every digit once."""
