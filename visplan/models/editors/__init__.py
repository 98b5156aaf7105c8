"""Image editors, which draw the answer onto the puzzle."""
