"""FrozenLake: find a shortest path over the ice, around the holes."""
