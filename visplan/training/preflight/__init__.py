"""Whether a run will work: an estimate without weights and then, if asked, a few real steps."""
