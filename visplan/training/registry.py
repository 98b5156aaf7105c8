"""The training algorithms by name. A config chooses one by having a section of that name.

They are imported only when they are chosen, so that reading a supervised config needs no torch.
"""

from pkgutil import resolve_name
from typing import Any

from visplan.common.errors import UserError
from visplan.common.plugins import load_plugins

DEFAULT = "supervised"

_ALGORITHMS: dict[str, Any] = {
    DEFAULT: "visplan.training.algorithms.supervised:Supervised",
    "grpo": "visplan.training.algorithms.grpo:Grpo",
    "nft": "visplan.training.algorithms.nft:DiffusionNft",
}
_BUILT_IN = frozenset(_ALGORITHMS)


def register_algorithm(name: str, algorithm: type | str) -> None:
    """Makes `name` a section of the training config, which chooses this algorithm.

    `algorithm` is a subclass of `Algorithm`, or "module:Class" to put off importing it and torch.
    """
    # Classes are compared by name, because running a notebook's cell again makes a new one.
    if repr(_ALGORITHMS.get(name, algorithm)) != repr(algorithm):
        raise UserError(f"There already is a training algorithm '{name}'. Choose another name.")
    _ALGORITHMS[name] = algorithm


def is_algorithm(name: str) -> bool:
    if name not in _BUILT_IN:
        load_plugins()
    return name in _ALGORITHMS


def algorithm_names() -> list[str]:
    load_plugins()
    return list(_ALGORITHMS)


def algorithm_named(name: str) -> Any:
    """Returns its class."""
    found = _ALGORITHMS[name]
    try:
        algorithm = resolve_name(found) if isinstance(found, str) else found
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import {found}, the algorithm '{name}': {error}") from error
    if not hasattr(algorithm, "settings_class"):
        raise UserError(
            f"The algorithm '{name}' must subclass visplan.training.algorithm.Algorithm."
        )
    return algorithm
