"""`visplan solve`."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from visplan.common.errors import UserError

if TYPE_CHECKING:
    from visplan.models.solving import PictureSolver

_SAMPLES = Path(__file__).parents[1] / "samples"
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP")
_ENDING = "-solved"


def solve(
    *pictures: Path,
    out: Path,
    samples: bool = False,
    model: str | None = None,
    cell_px: Annotated[float | None, Parameter(validator=validators.Number(gte=1))] = None,
    prompt: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Find a maze or a queens board in each picture, and draw its answer there.

    Args:
        pictures: Pictures, or folders of them. A puzzle may have a page around it.
        out: For one picture, the file to write, such as solved.png. Or a folder, which gets a
            NAME-solved.png for each.
        samples: Solve the two sample pictures that come with visplan.
        model: Any image editor, or a checkpoint of one. By default, what the picture shows chooses
            visplan-maze or visplan-queens.
        cell_px: A cell's width in the picture. By default it is estimated from the pixels.
        prompt: The instruction, for an editor that reads one.
        seed: Another seed gives another attempt.
        overwrite: Replace the files if they exist.
    """
    from visplan.common.console import warn
    from visplan.common.settings import check_numbers

    check_numbers(cell_px=cell_px, seed=seed)
    targets = _targets([*pictures, *[_SAMPLES] * samples], out)
    _check_targets(targets, overwrite)
    solver, unsolved = _solver(model, prompt, seed, cell_px), 0
    for picture, target in targets.items():
        try:
            _solve_one(solver, picture, target)
        except UserError as error:
            if len(targets) == 1:
                raise
            warn(str(error))
            unsolved += 1
    if unsolved:
        raise UserError(f"{unsolved} of the {len(targets)} pictures got no answer.")


def _format_of(path: Path) -> str | None:
    from PIL import Image

    return Image.registered_extensions().get(path.suffix.lower())


def _targets(given: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each picture, and the file that its answer goes in."""
    if not given:
        raise UserError("Give one or more pictures, a folder of them, or --samples.")
    pictures = list(dict.fromkeys(picture for path in given for picture in _pictures_at(path)))
    is_file = _format_of(out) in _FORMATS
    if is_file and len(pictures) > 1:
        raise UserError(f"There are {len(pictures)} pictures, so --out must be a folder.")
    if is_file:
        return {pictures[0]: out}
    if not out.is_dir() and (out.exists() or (out.suffix and len(pictures) == 1)):
        raise UserError(f"--out must be a folder, or end in one of these: {', '.join(_FORMATS)}.")
    targets: dict[Path, Path] = {}
    taken: set[str] = set()
    tried = Counter[str]()
    for picture in pictures:
        name = picture.stem
        while name.casefold() in taken:
            tried[picture.stem] += 1
            name = f"{picture.stem}-{tried[picture.stem] + 1}"
        taken.add(name.casefold())
        targets[picture] = out / f"{name}{_ENDING}.png"
    return targets


def _pictures_at(path: Path) -> list[Path]:
    from visplan.common.pictures import is_picture

    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    files = (each for each in sorted(path.glob("[!.]*")) if each.is_file())
    found = [f for f in files if is_picture(f) and not f.stem.endswith(_ENDING)]
    if not found:
        raise UserError(f"{path} holds no unsolved picture, such as a PNG or JPEG file.")
    return found


def _check_targets(targets: dict[Path, Path], overwrite: bool) -> None:
    def identity(path: Path) -> tuple[int, int]:
        return (status := path.stat()).st_dev, status.st_ino

    puzzles = set(map(identity, targets))
    for out in targets.values():
        if out.exists() and identity(out) in puzzles:
            raise UserError(f"{out} is the puzzle itself. Choose another --out.")
        if out.is_dir() or out.is_symlink():
            raise UserError(f"{out} is a folder or a link. Choose another --out.")
        if out.exists() and not overwrite:
            raise UserError(
                f"{out} exists. Choose another --out, or replace a file with --overwrite."
            )


def _solver(
    model: str | None, prompt: str | None, seed: int, cell_px: float | None
) -> "PictureSolver":
    from visplan.evaluation.run_files import find_checkpoint
    from visplan.models.solving import PictureSolver

    source = None
    if model and (checkpoint := find_checkpoint(model)):
        from visplan.training.checkpoint_model import CheckpointSource

        source = CheckpointSource(checkpoint)
    return PictureSolver(model, prompt, seed, cell_px, source)


def _solve_one(solver: "PictureSolver", picture: Path, out: Path) -> None:
    from visplan.common.files import write_bytes
    from visplan.common.pictures import load_picture
    from visplan.models.solving import described

    puzzle, buffer = load_picture(picture, str(picture)), io.BytesIO()
    try:
        drawing, model, task = solver.solve(puzzle)
    except UserError as error:
        raise UserError(f"{picture}: {error}") from error
    drawing.save(buffer, _format_of(out), quality=95)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(out, buffer.getvalue())
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from error
    seen = f"{picture} shows {described(task)}. " if task else ""
    print(f"{seen}{model} drew its answer in {out}. No verifier has checked it.")
