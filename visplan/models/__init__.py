"""Models see pixels and a prompt, and nothing else. Nothing here knows a task."""

from visplan.common.console import hide_library_noise

hide_library_noise()  # before any module here imports those libraries
