"""The pictures that `solve` is given, and the files that it writes."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.files import write_bytes
from visplan.common.pictures import is_picture, load_picture

SAMPLES = Path(__file__).parents[1] / "samples"

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP")
_PALE = 215


class Target(NamedTuple):
    """Where a picture's drawing goes. In a folder, the name shows whether it was checked."""

    solved: Path
    unchecked: Path


def plan_targets(given: Sequence[Path], out: Path, overwrite: bool) -> dict[Path, Target]:
    """Returns each picture with its target, or refuses before anything has been written."""
    if not given:
        raise UserError("Give one or more pictures, a folder of them, or --samples.")
    pictures = list(dict.fromkeys(picture for path in given for picture in _pictures_at(path)))
    targets = _targets(pictures, out)

    # A folder that is solved in place holds the answers from the last time.
    answers = {_identity(path) for target in targets.values() for path in target if path.exists()}
    if _format_of(out) not in _FORMATS:
        for picture in pictures:
            if _identity(picture) in answers and picture not in given:
                warn(f"{picture} is not read as a puzzle, because another's answer goes there.")
                del targets[picture]

    puzzles = set(map(_identity, targets))
    for target in targets.values():
        for path in target:
            if path.exists() and _identity(path) in puzzles:
                raise UserError(f"{path} is the puzzle itself. Choose another --out.")
        check_free(target.solved, overwrite)
    return targets


def check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir() or path.is_symlink():
        raise UserError(f"{path} is a folder or a link. Choose another --out.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another --out, or replace a file with --overwrite.")


def load_puzzle(path: Path) -> Image.Image:
    """Returns the picture. What is transparent is white, unless the whole drawing is pale."""
    picture = load_picture(path, str(path))
    if np.asarray(picture.convert("L")).min() < _PALE:
        return picture
    with Image.open(path) as opened:
        if not opened.has_transparency_data:
            return picture
        drawing = ImageOps.exif_transpose(opened).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", drawing.size, "black"), drawing).convert("RGB")


def write_picture(picture: Image.Image, path: Path) -> None:
    buffer = io.BytesIO()
    try:
        picture.save(buffer, _format_of(path), quality=95)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot write {path}: {error}. Write a PNG file instead.") from error
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, buffer.getvalue())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _pictures_at(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    pictures = [file for file in sorted(path.glob("[!.]*")) if file.is_file() and is_picture(file)]
    if not pictures:
        raise UserError(f"{path} holds no picture, such as a PNG or JPEG file.")
    return pictures


def _targets(pictures: Sequence[Path], out: Path) -> dict[Path, Target]:
    if _format_of(out) in _FORMATS:
        if len(pictures) > 1:
            raise UserError(f"There are {len(pictures)} pictures, so --out must be a folder.")
        return {pictures[0]: Target(out, out)}
    if not out.is_dir() and (out.exists() or (out.suffix and len(pictures) == 1)):
        raise UserError(f"--out must be a folder, or end in one of these: {', '.join(_FORMATS)}.")

    targets = {}
    taken = set()
    for picture in pictures:
        name, number = picture.stem, 1
        while name.casefold() in taken:
            number += 1
            name = f"{picture.stem}-{number}"
        taken.add(name.casefold())
        targets[picture] = Target(out / f"{name}-solved.png", out / f"{name}-unchecked.png")
    return targets


def _format_of(path: Path) -> str | None:
    return Image.registered_extensions().get(path.suffix.lower())


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
