"""The settings that mazes and queens share for changing a style."""

from collections.abc import Collection
from typing import Any

from pydantic import Field, NonNegativeFloat

from visplan.common.settings import Several
from visplan.puzzles.frame import Extent, Frame
from visplan.puzzles.settings import PuzzleSettings
from visplan.puzzles.wear import WearKind


def optional(description: str) -> Any:
    """Declares a setting that is stored only if given, which keeps older datasets' names."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


class StyledSettings(PuzzleSettings):
    wear: Several[WearKind] | None = optional(
        "What the picture has been through: none, grain, blur, jpeg, or scan for all three."
    )
    margin: Several[NonNegativeFloat] | None = optional("Cells of paper around the puzzle.")

    def _style_overrides(
        self, style: str, adjustable: Collection[str], *names: str
    ) -> dict[str, Any]:
        """Returns the given settings that replace the style's own choices."""
        given = {name: getattr(self, name) for name in (*names, "wear", "margin")}
        given = {name: value for name, value in given.items() if value}
        if given and style not in adjustable:
            raise ValueError(
                f"the {style} style takes no {' or '.join(given)}. "
                f"These styles do: {', '.join(adjustable)}."
            )
        return given

    def _frame_with(self, extent: Extent, like: Frame) -> Frame:
        """Returns a frame at the scale of `like`, for an extent that is known after sampling."""
        if self.cell_px:
            return Frame.for_cell_size(extent, like.cell_px)
        return Frame.for_canvas(extent, like.width)
