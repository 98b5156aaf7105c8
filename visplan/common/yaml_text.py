"""Reading YAML that others wrote, in bounded time and memory."""

import re
from pathlib import Path
from typing import Any

import yaml

from visplan.common.errors import UserError
from visplan.common.files import read_text

CARD_HEADER = re.compile(r"\A\s*---\n(.*?\n)---$", re.DOTALL | re.MULTILINE)

_MOST_ADDED = 200_000  # values and characters that aliases may add to a text


def parse_yaml(text: str, origin: str, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> Any:
    try:
        reader = loader(text)
        if (root := reader.get_single_node()) is None:
            return None
        # A few lines of aliases of aliases can stand for billions of values.
        if _expanded_size(root, {}) > 2 * len(text) + _MOST_ADDED:
            raise UserError(
                f"{origin} has aliases that repeat more than {_MOST_ADDED:,} characters, or that "
                "contain themselves. Write it with fewer aliases."
            )
        return reader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise UserError(f"{origin}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{origin} is not valid YAML: {error}.") from None


def card_header(path: Path) -> dict[str, Any]:
    """The metadata at the top of a model's or a dataset's README.md, which need not exist."""
    header = CARD_HEADER.match(read_text(path)) if path.is_file() else None
    values = parse_yaml(header[1], f"The header of {path}") if header else None
    return values if isinstance(values, dict) else {}


def _expanded_size(node: yaml.Node, known: dict[int, float]) -> float:
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if id(node) not in known:
        known[id(node)] = float("inf")  # which a node that contains itself finds
        is_mapping = isinstance(node, yaml.MappingNode)
        parts = [part for pair in node.value for part in pair] if is_mapping else node.value
        known[id(node)] = 1.0 + sum(_expanded_size(part, known) for part in parts)
    return known[id(node)]
