"""Pictures of what the model draws or writes during a run, saved and sent to Weights & Biases."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from visplan.common import files
from visplan.common.outputs import OutputFolder
from visplan.common.pictures import png_bytes, resized
from visplan.training.config import RunConfig
from visplan.training.logger import MetricsLogger, Row

# Its line of samples.jsonl, which names its `file`; the panels of that picture; and a caption.
LoggedSample = tuple[Row, list[Image.Image], str]

_LONGEST_SIDE = 768  # of each panel
_PANELS_A_ROW = 9


def log_samples(
    samples: Sequence[LoggedSample],
    folder: Path,
    name: str,
    step: int,
    config: RunConfig,
    logger: MetricsLogger,
) -> None:
    with OutputFolder(config.out).replacing(folder.relative_to(config.out).as_posix()) as written:
        for row, panels, _ in samples:
            (written / row["file"]).write_bytes(png_bytes(_side_by_side(panels)))
        files.write_json_lines(written / "samples.jsonl", [row for row, *_ in samples])
    if config.tracking:
        import wandb

        shown = [wandb.Image(str(folder / row["file"]), caption=text) for row, _, text in samples]
        logger.log_to_wandb(step, {name: shown})


def _side_by_side(panels: list[Image.Image]) -> Image.Image:
    zoom = min(1, _LONGEST_SIDE / max(panels[0].size))
    width, height = (max(1, round(side * zoom)) for side in panels[0].size)
    columns = min(len(panels), _PANELS_A_ROW)
    sheet = Image.new("RGB", (width * columns, height * -(-len(panels) // columns)), "white")
    for number, panel in enumerate(panels):
        row, column = divmod(number, columns)
        sheet.paste(resized(panel, (width, height)), (column * width, row * height))
    return sheet
