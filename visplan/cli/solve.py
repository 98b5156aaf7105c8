"""`visplan solve`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP")


def solve(
    picture: Path,
    /,
    *,
    out: Path,
    model: str | None = None,
    cell_px: Annotated[float | None, Parameter(validator=validators.Number(gte=1))] = None,
    prompt: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Draw the answer on a picture of a maze or a queens board, at its own resolution.

    Args:
        picture: A maze with dark walls and a red mark at each end, or a board of coloured cells.
        out: The picture to write, such as solved.png.
        model: Any image editor, or a checkpoint of one. By default, the picture's colours choose
            visplan-maze or visplan-queens.
        cell_px: A cell's width in the picture. By default it is estimated from the pixels.
        prompt: The instruction, for an editor that reads one.
        seed: The seed of the sampling noise.
        overwrite: Replace the file if it exists.
    """
    import io

    from PIL import Image

    from visplan.common.errors import UserError
    from visplan.common.files import write_bytes
    from visplan.common.pictures import load_picture
    from visplan.common.settings import check_numbers

    check_numbers(cell_px=cell_px, seed=seed)
    if (kind := Image.registered_extensions().get(out.suffix.lower())) not in _FORMATS:
        raise UserError(f"--out must end in the name of one of these: {', '.join(_FORMATS)}.")
    if out.exists() and picture.exists() and out.samefile(picture):
        raise UserError(f"{out} is the puzzle itself. Choose another --out.")
    if out.is_dir() or out.is_symlink():
        raise UserError(f"{out} is a folder or a link. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists. Choose another --out, or replace a file with --overwrite.")
    puzzle = load_picture(picture, str(picture))
    from visplan.evaluation.run_files import find_checkpoint
    from visplan.models.solving import shipped_model_for, solved

    model, buffer = model or shipped_model_for(puzzle), io.BytesIO()
    source = None
    if checkpoint := find_checkpoint(model):
        from visplan.training.checkpoint_model import CheckpointSource

        source = CheckpointSource(checkpoint)
    solved(puzzle, model, prompt, seed, cell_px, source).save(buffer, kind, quality=95)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(out, buffer.getvalue())
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from error
    print(f"{model} drew its answer in {out}. Nothing has checked it.")
