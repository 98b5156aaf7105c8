"""`visplan solve`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from visplan import api


def solve(
    *pictures: Path,
    out: Path,
    samples: bool = False,
    model: str | None = None,
    cell_px: Annotated[float | None, Parameter(validator=validators.Number(gte=1))] = None,
    prompt: str | None = None,
    seed: int = 0,
    unchecked: bool = False,
    overwrite: bool = False,
) -> None:
    """Find a maze or a queens board in each picture, and draw an answer that passes the rules.

    Args:
        pictures: Pictures, or folders of them. A puzzle may have a page around it.
        out: For one picture, the file to write, such as solved.png. Or a folder, which gets a
            NAME-solved.png for each.
        samples: Solve the two sample pictures that come with visplan.
        model: Any image editor, or a checkpoint of one. By default, what the picture shows chooses
            visplan-maze or visplan-queens.
        cell_px: A cell's width in the picture. By default it is estimated from the pixels.
        prompt: The instruction, for an editor that reads one.
        seed: Another seed gives other attempts.
        unchecked: Give --model the whole picture, and write whatever it draws. In a folder, that
            is NAME-unchecked.png.
        overwrite: Replace the files if they exist.
    """
    api.solve(
        *pictures,
        out=out,
        samples=samples,
        model=model,
        cell_px=cell_px,
        prompt=prompt,
        seed=seed,
        unchecked=unchecked,
        overwrite=overwrite,
        verbose=True,
    )
