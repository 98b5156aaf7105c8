"""Reading an answer out of a reply, as models really write them. Nothing here sees a solution."""
