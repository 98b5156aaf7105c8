"""Times each stage beside a baseline, on a GPU where there is one.

python scripts/benchmark.py
python scripts/benchmark.py generating training
"""

import io
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

from PIL import Image

from visplan.common.parallel import usable_cores
from visplan.data.columns import to_row
from visplan.data.generated import EndlessStream
from visplan.puzzles import verify
from visplan.puzzles.maze.shapes import SHAPES
from visplan.puzzles.registry import puzzle_settings

Line = tuple[str, float, str, float]  # the work and its seconds, then the baseline and its seconds


def seconds(work: Callable[[int], object], repeats: int) -> float:
    """The median, after one call that fills the caches."""
    times = []
    for index in range(repeats + 1):
        started = time.perf_counter()
        work(index)
        times.append(time.perf_counter() - started)
    return median(times[1:])


def mazes(shape: str) -> EndlessStream:
    return EndlessStream([puzzle_settings({"task": "maze", "shape": shape, "size": 16})], "train")


def as_png(picture: Image.Image | None) -> bytes:
    assert picture is not None
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()


def generating(shape: str) -> Line:
    stream = mazes(shape)
    example = stream[0]
    return (
        f"Generate and encode a 512 px pair, {shape} 16",
        seconds(lambda index: to_row(stream[index]), 40),
        "Pillow saving both",
        seconds(lambda _: (as_png(example.image), as_png(example.target_image)), 40),
    )


def verifying(shape: str) -> Line:
    example = mazes(shape)[0]
    stored = as_png(example.target_image)
    drawing = Image.open(io.BytesIO(stored)).convert("RGB")
    return (
        f"Verify a 512 px drawing, {shape} 16",
        seconds(lambda _: verify(example, drawing), 40),
        "decoding its PNG",
        seconds(lambda _: Image.open(io.BytesIO(stored)).load(), 40),
    )


def starting() -> Iterator[Line]:
    def python(*arguments: str) -> float:
        command = [sys.executable, *arguments]
        return seconds(lambda _: subprocess.run(command, check=True, capture_output=True), 5)

    baseline = python("-c", "import numpy, PIL.Image, cyclopts")
    yield (
        "`visplan --help`",
        python("-m", "visplan", "--help"),
        "importing NumPy, Pillow and cyclopts",
        baseline,
    )


def training() -> Iterator[Line]:
    from visplan.common.team import ALONE
    from visplan.training.building import build_model, resolved
    from visplan.training.config import load_config
    from visplan.training.feed import Feed, RunData
    from visplan.training.learner import Learner, make_accelerator
    from visplan.training.run_folder import RunFolder

    config = load_config("quickstart", ["data.test=null", "data.validation=null"])
    model, _ = build_model(config, RunFolder(config.out), ALONE, resuming=False)
    accelerator = make_accelerator(config.train.precision)
    learner = Learner(model, resolved(config, model, None).train, 0, accelerator)
    feed = Feed(RunData(config.data, 0), model.preparer(), config.train.batch_size, ALONE)
    ready = [feed.samples(step) for step in range(61)]
    seconds(lambda step: learner.step(ready[step], step), 60)
    yield (
        f"A quickstart step, data included ({accelerator.device}, {accelerator.mixed_precision})",
        seconds(lambda step: learner.step(feed.samples(step), step), 60),
        "the step on a ready batch",
        seconds(lambda step: learner.step(ready[step], step), 60),
    )


STAGES: dict[str, Callable[[], Iterator[Line]]] = {
    "generating": lambda: map(generating, SHAPES),
    "verifying": lambda: map(verifying, SHAPES),
    "starting": starting,
    "training": training,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(STAGES):
        sys.exit(f"There is no stage {', '.join(unknown)}. Choose from: {', '.join(STAGES)}.")
    print(f"{platform.machine()}, {usable_cores()} cores, Python {platform.python_version()}\n")
    print("| Work | ms | Baseline | ms | Ratio |\n|---|---|---|---|---|")
    for name in names or STAGES:
        for work, ours, baseline, theirs in STAGES[name]():
            figures = f"{1000 * ours:.1f} | {baseline} | {1000 * theirs:.1f} | {ours / theirs:.2f}"
            print(f"| {work} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
