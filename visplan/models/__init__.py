"""Models see pixels and a prompt, and nothing else. Nothing here knows a task."""
