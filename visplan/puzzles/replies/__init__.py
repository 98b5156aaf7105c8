"""Reading an answer out of a reply. Nothing here sees a solution. `reading` tells the story."""
