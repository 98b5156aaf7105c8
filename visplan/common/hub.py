"""Telling a Hub id from a mistyped path, so that a typo sends nothing over the network."""

import re
from pathlib import Path


def could_be_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not Path(name).parent.is_dir()
