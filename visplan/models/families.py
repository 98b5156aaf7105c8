"""Every trainable model family, by name. A family's libraries load only when it is used."""

from __future__ import annotations

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from visplan.common.errors import UserError, suggestion
from visplan.common.files import config_value
from visplan.common.plugins import MISSING_PLUGIN, load_plugins
from visplan.models.settings import FAMILY_FILE

if TYPE_CHECKING:
    from visplan.models.model import Model

FAMILIES: dict[str, str | type[Model]] = {
    "builtin": "visplan.models.editors.builtin.editor:BuiltinEditor",
    "builtin-maze": "visplan.models.editors.builtin.maze_editor:MazeEditor",
    "qwen-image-edit": "visplan.models.editors.latent.qwen:QwenImageEdit",
    "qwen-image-2.1": "visplan.models.editors.latent.qwen21:QwenImage21",
    "flux-kontext": "visplan.models.editors.latent.flux:FluxKontext",
    "flux2-klein": "visplan.models.editors.latent.flux:Flux2Klein",
    "janus": "visplan.models.editors.janus.editor:JanusEditor",
    "bagel": "visplan.models.editors.bagel.editor:BagelEditor",
    "vlm": "visplan.models.vlm.vlm:Vlm",  # last, because it would take Janus as well
}
_BUILT_IN = tuple(FAMILIES)

# The family and architecture of each published model, so that a dry run needs no network.
PUBLISHED: dict[str, tuple[str, dict[str, Any]]] = {
    "Qwen/Qwen-Image-Edit": ("qwen-image-edit", {"size": "20b"}),
    "Qwen/Qwen-Image-Edit-2509": ("qwen-image-edit", {"size": "20b", "release": "2509"}),
    "Qwen/Qwen-Image-Edit-2511": ("qwen-image-edit", {"size": "20b", "release": "2511"}),
    "Qwen/Qwen-Image-2.1": ("qwen-image-2.1", {"size": "7b"}),
    "Qwen/Qwen-Image-2.1-Turbo": ("qwen-image-2.1", {"size": "7b", "distilled": True}),
    "black-forest-labs/FLUX.1-Kontext-dev": ("flux-kontext", {"size": "12b"}),
    "black-forest-labs/FLUX.2-klein-base-4B": ("flux2-klein", {"size": "4b"}),
    "black-forest-labs/FLUX.2-klein-base-9B": ("flux2-klein", {"size": "9b"}),
    "black-forest-labs/FLUX.2-klein-4B": ("flux2-klein", {"size": "4b", "distilled": True}),
    "black-forest-labs/FLUX.2-klein-9B": ("flux2-klein", {"size": "9b", "distilled": True}),
    "deepseek-community/Janus-Pro-1B": ("janus", {"size": "1b"}),
    "deepseek-community/Janus-Pro-7B": ("janus", {"size": "7b"}),
    "ByteDance-Seed/BAGEL-7B-MoT": ("bagel", {"size": "14b"}),
}

_ADAPTER_FILES = ("adapter_config.json", "pytorch_lora_weights.safetensors")


def register_family(name: str, family: type[Model] | str) -> None:
    """Makes `name` a choice for `model.family`, and lets saved models of the family open.

    `family` is a subclass of `Model`, or "module:Class" to put off importing it and torch.
    """
    # Classes are compared by name, because running a notebook's cell again makes a new one.
    if repr(FAMILIES.get(name, family)) != repr(family):
        raise UserError(f"There already is a model family '{name}'. Choose another name.")
    FAMILIES[name] = family if isinstance(family, str) else _checked(name, family)


def _checked(name: str, family: Any) -> type[Model]:
    from visplan.models.model import Model

    if not (isinstance(family, type) and issubclass(family, Model)):
        raise UserError(f"The model family '{name}' must subclass visplan.models.model.Model.")
    missing = sorted(family.__abstractmethods__)
    if missing:
        raise UserError(f"The model family '{name}' must implement {', '.join(missing)}.")
    if name not in _BUILT_IN:
        if family.__module__.startswith(f"{__package__}."):
            raise UserError(f"'{name}' would rename a built-in family. Register a subclass.")
        family.registered_name = name
    return family


def family_named(name: str) -> type[Model]:
    if name not in _BUILT_IN:
        load_plugins()
    if name not in FAMILIES:
        hint = suggestion(name, FAMILIES)
        raise UserError(f"There is no model family '{name}'. {hint} {MISSING_PLUGIN}")
    family = FAMILIES[name]
    try:
        return _checked(name, resolve_name(family) if isinstance(family, str) else family)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import {family}, the model family '{name}': {error}") from error


def family_of(folder: Path, name: str) -> type[Model]:
    """Returns the registered family that a folder holds. A model's files never name code."""
    stated = config_value(folder / FAMILY_FILE, "family")
    if stated:
        return family_named(str(stated))
    load_plugins()
    unreadable = None
    for family in map(family_named, sorted(FAMILIES, key=_BUILT_IN.__contains__)):
        # A plugin's subclass of a built-in family must not claim all of that family's models.
        is_inherited = family.recognises.__module__.startswith(f"{__package__}.")
        try:
            if not (family.registered_name and is_inherited) and family.recognises(folder):
                return family
        except UserError as error:  # a later family may not need that file
            unreadable = unreadable or error
    if unreadable:
        raise unreadable
    if any((folder / file).exists() for file in _ADAPTER_FILES):
        raise UserError(
            f"{name} is an adapter without a visplan.json that names its base. Copy that file "
            "from the run that made it, or merge the adapter into its base and give the result."
        )
    if config_value(folder / "config.json", "model_type") == "multi_modality":
        raise UserError(
            f"{name} is Janus in DeepSeek's own format. Give the transformers one, such as "
            "deepseek-community/Janus-Pro-7B."
        )
    kind = config_value(folder / "model_index.json", "_class_name")
    raise UserError(
        f"{name} holds {f'a {kind}, which is ' if kind else ''}no model of a family that visplan "
        f"knows ({', '.join(FAMILIES)}). {MISSING_PLUGIN}"
    )
