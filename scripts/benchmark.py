"""Times each stage beside a baseline, on a GPU where there is one.

python scripts/benchmark.py
python scripts/benchmark.py generating training
python scripts/benchmark.py editors        # full-size random weights; needs an 80 GB GPU

One comparison needs `pip install maze-dataset`. Scoring needs AMAZE_SAMPLES, a folder with AMAZE's
files in maze/, and in answers/answers.csv drawings with its scorer's time for each as `ref_cpu_ms`.
"""

import csv
import io
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

import visplan
from visplan.common.parallel import usable_cores
from visplan.data import open_data
from visplan.data.content import Content
from visplan.data.generated import EndlessStream
from visplan.data.parquet import to_row
from visplan.data.sets import CachedSet
from visplan.evaluation.scoring import score
from visplan.puzzles import verify
from visplan.puzzles.maze.shapes import SHAPES
from visplan.puzzles.registry import puzzle_settings

Line = tuple[str, float, str, float]  # the work and its seconds, then the baseline and its seconds
Timed = Callable[[int], object]
Average = Callable[[list[float]], float]

# With a step that lies past any curriculum.
_RECIPES = {"quickstart": 0, "editors/visplan-maze": 0, "editors/visplan-queens": 0}
_VERIFIED = [
    *(("maze", shape, 16) for shape in SHAPES),
    ("queens", "square", 10),
    ("jigsaw", "square", 3),
]


def compared(
    work: str,
    ours: Timed,
    baseline: str,
    theirs: Timed,
    repeats: int = 40,
    average: Average = median,
) -> Line:
    """They take turns, so that a busy moment slows both. A first call fills the caches."""
    times: tuple[list[float], list[float]] = [], []
    for index in range(repeats + 1):
        for timed, taken in zip((ours, theirs), times, strict=True):
            started = time.perf_counter()
            timed(index)
            taken.append(time.perf_counter() - started)
    return work, average(times[0][1:]), baseline, average(times[1][1:])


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
    return compared(
        f"Generate and encode a 512 px pair, {shape} 16",
        lambda index: to_row(stream[index]),
        "Pillow saving both",
        lambda _: (as_png(example.image), as_png(example.target_image)),
    )


def against_maze_dataset() -> Iterator[Line]:
    try:
        from maze_dataset.generation import LatticeMazeGenerators
        from maze_dataset.maze import SolvedMaze
    except ImportError:
        print("maze-dataset is not installed, so that comparison is left out.", file=sys.stderr)
        return

    # It draws a cell and a wall as one pixel each, which is enlarged to our canvas.
    def theirs(_: int) -> None:
        maze = LatticeMazeGenerators.gen_dfs(np.array([16, 16]))
        solved = SolvedMaze.from_lattice_maze(maze, maze.generate_random_path())
        for with_path in (False, True):
            picture = Image.fromarray(solved.as_pixels(show_solution=with_path))
            picture.resize((512, 512), Image.Resampling.NEAREST)

    work = "Generate and draw a 512 px pair, square 16"
    yield compared(work, mazes("square").__getitem__, "maze-dataset", theirs)


def verifying(task: str, shape: str, size: int) -> Iterator[Line]:
    question = "restore" if task == "jigsaw" else "solve"
    settings = puzzle_settings({"task": task, "shape": shape, "size": size, "question": question})
    stream = EndlessStream([settings], "train")
    examples = [stream[index] for index in range(41)]
    targets = [example.target_image for example in examples if example.target_image]
    moved = [
        target.rotate(n % 7 - 3, Image.Resampling.BICUBIC, translate=(12, -8), fillcolor="white")
        for n, target in enumerate(targets)
    ]

    def line(which: str, drawings: list[Image.Image], step: int) -> Line:
        # Against the aligned PNG, which is the quicker of the two to decode.
        stored = list(map(as_png, targets))
        return compared(
            f"Verify {which} 512 px drawing, {shape if task == 'maze' else task} {size}",
            lambda n: verify(examples[n * step], drawings[n * step]),
            "decoding its PNG",
            lambda n: Image.open(io.BytesIO(stored[n * step])).load(),
        )

    copies = [target.copy() for target in targets]
    yield line("a puzzle's first", copies, 1)
    yield line("a further", copies, 0)
    yield line("a moved", moved, 1)


def scoring() -> Iterator[Line]:
    """CPU time, against that which the list records for AMAZE's own scorer."""
    if not (folder := os.environ.get("AMAZE_SAMPLES")):
        print("AMAZE_SAMPLES names no folder, so scoring is left out.", file=sys.stderr)
        return
    answers = Path(folder, "answers/answers.csv")
    rows = list(csv.DictReader(answers.read_text().splitlines()))
    theirs = sum(float(row["ref_cpu_ms"]) for row in rows) / 1000
    for when in ("", ", with each grid's chance known"):
        with TemporaryDirectory() as out:
            started = time.process_time()
            score(open_data(Path(folder, "maze")), answers, Path(out))
            ours = time.process_time() - started
        yield f"Score {len(rows)} answers to AMAZE mazes{when}", ours, "AMAZE's scorer", theirs


def identifying(count: int) -> Line:
    """The evaluation is the quickest that there is: the oracle, with one attempt at each maze."""
    with TemporaryDirectory() as folder:
        data = Path(folder, "data")
        visplan.generate("maze", size=8, count=count, split="test", out=data)
        return compared(
            f"Identifying {count} mazes by content, with decoding",
            lambda _: Content.of(CachedSet(open_data(data))),
            "their whole evaluation",
            lambda number: visplan.evaluate("oracle", data, k=1, out=Path(folder, str(number))),
            repeats=3,
        )


def boards(task: str, size: int) -> Line:
    stream = EndlessStream([puzzle_settings({"task": task, "size": size})], "test")
    picture = stream[0].image
    work = f"Generate and draw a 512 px test puzzle, {task} {size} (mean)"
    return compared(
        work, stream.__getitem__, "Pillow saving it", lambda _: as_png(picture), 200, fmean
    )


def starting() -> Iterator[Line]:
    def python(*arguments: str) -> Timed:
        return lambda _: subprocess.run(
            [sys.executable, *arguments], check=True, capture_output=True
        )

    ours, theirs = (
        python("-m", "visplan", "--help"),
        python("-c", "import numpy, PIL.Image, cyclopts"),
    )
    yield compared("`visplan --help`", ours, "importing NumPy, Pillow and cyclopts", theirs, 5)


def training(name: str, first_step: int) -> Line:
    from visplan.common.distributed import SINGLE_PROCESS
    from visplan.training.config import load_config
    from visplan.training.dataloader import BatchDataset, RunData
    from visplan.training.model_setup import make_trainable, random_model
    from visplan.training.precision import make_accelerator
    from visplan.training.train_state import TrainState

    config = load_config(name, ["data.test=null", "data.validation=null"])
    model = make_trainable(random_model(config), config)
    train = config.train
    state = TrainState(model, config.algorithm(), make_accelerator(train.precision))
    batches = BatchDataset(
        RunData(config.data, 0, model.form),
        model.preparer(),
        train.batch_size,
        SINGLE_PROCESS,
        train.repeats,
    )
    ready = [batches.batch(first_step + step).samples for step in range(41)]
    return compared(
        f"A step of {name}, with streamed data (mean)",
        lambda step: state.step(batches.batch(first_step + step).samples, step),
        "the step on a ready batch",
        lambda step: state.step(ready[step], step),
        average=fmean,
    )


def sampling(task: str, size: int) -> Line:
    """The baseline is the time that the same call spends inside the network."""
    import torch

    from visplan.models.interface import Request
    from visplan.models.loading import load_solver

    model: Any = load_solver(f"visplan-{task}")
    inside = [0.0]

    def timed(method: Callable[..., object], *arguments: object) -> object:
        started, result = time.perf_counter(), method(*arguments)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        inside[0] += time.perf_counter() - started
        return result

    looping = "settle" if task == "maze" else "iterate"
    for name in ("encode", "connections", "conditioning", looping, "strokes"):
        vars(model.network)[name] = partial(timed, getattr(model.network, name))
    stream = EndlessStream([puzzle_settings({"task": task, "size": size, "cell_px": 32})], "test")
    examples, started = [stream[index] for index in range(10)], time.perf_counter()
    for example in examples:
        model.answer([Request(example.image, example.prompt, seed) for seed in range(5)])
    whole = time.perf_counter() - started
    work = f"Five attempts of visplan-{task} at size {size} (mean)"
    return work, whole / len(examples), "its forward passes", inside[0] / len(examples)


STAGES: dict[str, Callable[[], Iterator[Line]]] = {
    "generating": lambda: chain(map(generating, SHAPES), against_maze_dataset()),
    "boards": lambda: map(boards, ("queens", "queens", "jigsaw", "keydoor"), (10, 12, 3, 7)),
    "verifying": lambda: chain.from_iterable(verifying(*puzzle) for puzzle in _VERIFIED),
    "scoring": scoring,
    "identifying": lambda: map(identifying, (20, 200)),
    "starting": starting,
    "training": lambda: map(training, _RECIPES, _RECIPES.values()),
    "sampling": lambda: map(sampling, ("maze", "queens"), (16, 10)),
}


def main(names: list[str]) -> None:
    known = [*STAGES, "scaling", "editors"]
    if unknown := set(names) - set(known):
        sys.exit(f"There is no stage {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    print(f"{platform.machine()}, {usable_cores()} cores, Python {platform.python_version()}\n")
    if stages := [name for name in names or STAGES if name in STAGES]:
        print("| Work | ms | Baseline | ms | Ratio |\n|---|---|---|---|---|")
    for name in stages:
        for work, ours, baseline, theirs in STAGES[name]():
            figures = f"{1000 * ours:.1f} | {baseline} | {1000 * theirs:.1f} | {ours / theirs:.2f}"
            print(f"| {work} | {figures} |", flush=True)
    if "scaling" in (names or known):
        import benchmark_scaling

        print()
        for line in benchmark_scaling.lines():
            print(line, flush=True)
    if "editors" in (names or known):
        from benchmark_editors import lines

        print()
        for line in lines():
            print(line, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
