"""Keeping a command that should be quick, such as a dry run, off the network."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_network() -> Iterator[None]:
    """Inside, the Hub's models and datasets open only from the cache."""
    from huggingface_hub import constants

    earlier = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = earlier
