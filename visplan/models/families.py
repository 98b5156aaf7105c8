"""Every trainable model family, by name. A family's libraries load only when it is used."""

from pathlib import Path
from pkgutil import resolve_name

from visplan.common.errors import UserError, suggestion
from visplan.models.model import Model

FAMILIES = {"builtin": "visplan.models.editors.builtin.editor:BuiltinEditor"}


def family_named(name: str) -> type[Model]:
    if name not in FAMILIES:
        raise UserError(f"There is no model family '{name}'. {suggestion(name, FAMILIES)}")
    family: type[Model] = resolve_name(FAMILIES[name])
    return family


def family_of(folder: Path) -> type[Model]:
    for family in map(family_named, FAMILIES):
        if family.recognises(folder):
            return family
    raise UserError(
        f"{folder} holds no model of a family that visplan knows ({', '.join(FAMILIES)})."
    )
