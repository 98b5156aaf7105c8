"""Key-door: fetch the key, pass the locked door, reach the goal."""
