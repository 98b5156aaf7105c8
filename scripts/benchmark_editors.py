"""Training and sampling speed of the large editors, with random weights.

python scripts/benchmark_editors.py [CONFIG ...]    # by default each large editor, on an 80 GB GPU
python scripts/benchmark_editors.py debug/janus     # tiny, on any machine

Every step gets new puzzles from the data loader, and encodes them. The share of the peak counts
only the network's forward and backward pass: no recomputation, and no encoders.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import torch
from accelerate.utils.memory import clear_device_cache
from trace_editors import CONFIGS, STREAMED, build, model_flops, with_train

from visplan.common.distributed import SINGLE_PROCESS
from visplan.common.parallel import batched
from visplan.models.blocks import compile_for_sampling
from visplan.models.devices import DevicePlacement, best_device, device_name
from visplan.models.editors.latent.editor import LatentEditor
from visplan.models.interface import Request
from visplan.models.model import Model, Sample
from visplan.training.config import RunConfig, load_config
from visplan.training.dataloader import BatchDataset, RunData
from visplan.training.precision import make_accelerator
from visplan.training.train_state import TrainState

_PEAK_FLOPS = {"H100 PCIe": 756e12, "H100": 989e12, "H200": 989e12, "A100": 312e12}  # dense bf16


class Rounds(NamedTuple):
    warm: int = 3  # these compile, and start the loader's workers
    timed: int = 8


class Speed(NamedTuple):
    a_second: float  # samples or attempts
    peak_bytes: int
    how: str


def measure(work: Callable[[int], object], size: int, rounds: Rounds, how: str = "") -> Speed:
    on_gpu = best_device().type == "cuda"

    def seconds(numbers: range) -> float:
        started = time.perf_counter()
        for number in numbers:
            work(number)
        if on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - started

    seconds(range(rounds.warm))
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    speed = size * rounds.timed / seconds(range(rounds.warm, sum(rounds)))
    return Speed(speed, torch.cuda.max_memory_allocated() if on_gpu else 0, how)


def _built(config: RunConfig) -> Model:
    clear_device_cache(garbage_collection=True)
    return build(config, DevicePlacement.choose(config.runtime))


def _streamed(
    config: RunConfig, model: Model, step: Callable[[list[Sample], int], object], rounds: Rounds
) -> Speed:
    data, size = RunData(config.data, config.seed, model.form), config.train.batch_size
    dataset = BatchDataset(data, model.preparer(), size, SINGLE_PROCESS)
    with closing(dataset.load(range(sum(rounds)), config.train.workers)) as batches:
        return measure(lambda number: step(next(batches).samples, number), size, rounds)


def plain_training(config: RunConfig, checkpointing: bool, rounds: Rounds) -> Speed | None:
    """What a competent user would write, at the largest micro-batch that fits. None if none does.

    It has our loss, loader and cached prompt encodings, with autocast, fused AdamW and clipping.
    """
    model = _built(with_train(config, gradient_checkpointing=checkpointing, compile=False))
    weights, size = list(model.trainable().values()), config.train.batch_size
    optimizer = torch.optim.AdamW(weights, config.train.lr, fused=model.device.type == "cuda")

    def step(samples: list[Sample], number: int) -> None:
        total = sum(sample.weight for sample in samples)
        for micro_batch in batched(samples, size):
            with model.mixed_precision():
                loss = model(micro_batch, number) / total
            loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    while size:
        with suppress(torch.OutOfMemoryError):
            how = f"micro-batches of {size}"
            if checkpointing:
                how += ", checkpointed"
            return _streamed(config, model, step, rounds)._replace(how=how)
        optimizer.zero_grad()
        clear_device_cache(garbage_collection=True)
        size //= 2
    return None


def our_training(config: RunConfig, rounds: Rounds) -> Speed:
    model = _built(config)
    accelerator = make_accelerator(config.runtime.precision)
    state = TrainState(model, config.algorithm(), accelerator)
    return _streamed(config, model, state.step, rounds)._replace(how=state.backward.describe())


def training(config: RunConfig, rounds: Rounds) -> dict[str, Speed | None]:
    plain = (plain_training(config, checkpointing, rounds) for checkpointing in (False, True))
    best = max(filter(None, plain), default=None)
    return {"plain loop": best, "visplan": our_training(config, rounds)}


def sampling(config: RunConfig, rounds: Rounds) -> dict[str, Speed | None]:
    """k attempts at each of a batch's new puzzles. Janus and Bagel have no stock pipeline."""
    config, k = with_train(config, gradient_checkpointing=False, compile=False), config.eval.k
    data, puzzles = RunData(config.data, 0, "drawn"), max(1, config.eval.batch_size // k)
    examples = list(map(data.training_example, range(puzzles * sum(rounds))))
    asked = [Request(each.image, each.prompt, seed) for each in examples for seed in range(k)]
    batches = list(batched(asked, puzzles * k))

    def frozen() -> Model:
        model = _built(config).requires_grad_(False).eval()
        return model.to(model.placement.dtype)

    def ours() -> Speed:
        model = frozen()
        compile_for_sampling(model)
        return measure(lambda number: model.answer(batches[number]), puzzles * k, rounds)

    def stock() -> dict[str, Speed | None]:
        model = frozen()
        if not isinstance(model, LatentEditor):
            return {}
        draw = _stock_pipeline(model, k)
        speed = measure(lambda number: list(map(draw, batches[number][::k])), puzzles * k, rounds)
        return {"stock pipeline": speed}

    # A model card's lines may patch diffusers, so ours goes first.
    speed = ours()
    return stock() | {"visplan": speed}


def _stock_pipeline(model: LatentEditor, k: int) -> Callable[[Request], object]:
    """The call that a model card gives, so both draw at one size in equally many steps."""
    note = model.stock_pipeline_note(model.sampler.model_dump())
    (code,) = re.findall(r"```python\n(.*?)```", note, re.DOTALL)
    code = code.replace("prompt=prompt,", f"prompt=prompt, num_images_per_prompt={k},")
    pipeline = model.pipeline.to(model.placement.device)
    pipeline.set_progress_bar_config(disable=True)

    def draw(request: Request) -> object:
        image = request.image.resize(model.sampler.canvas_size(request.image.size))
        names: dict[str, Any] = {"pipeline": pipeline, "image": image, "prompt": request.prompt}
        exec(code, names)
        return names["answer"]

    return draw


def lines(names: Sequence[str] = (), rounds: Rounds | None = None) -> Iterator[str]:
    if not names and best_device().type != "cuda":
        yield "Large editors: not measured, because there is no CUDA device."
        return
    device = device_name(best_device())
    peak = next((flops for name, flops in _PEAK_FLOPS.items() if name in device), None)
    yield f"{device}, torch {torch.__version__}\n"
    yield (
        "| Config | Work | By | A second | Speed-up | Peak GB | Model FLOPs |\n" + "|---" * 7 + "|"
    )
    for name in names or CONFIGS:
        config = load_config(name, STREAMED)
        flops = model_flops(config)
        for work, default in ((training, Rounds()), (sampling, Rounds(1, 2))):
            speeds = work(config, rounds or default)
            baseline = next(iter(speeds.values())) if len(speeds) > 1 else None
            for by, speed in speeds.items():
                if speed is None:
                    yield f"| {name} | {work.__name__} | {by} | does not fit | | | |"
                    continue
                done = flops * speed.a_second
                share = f"{done / peak:.0%} of the peak" if peak else f"{done / 1e9:.3g} GFLOP/s"
                cells = [name, work.__name__, ", ".join(filter(None, (by, speed.how)))]
                cells.append(f"{speed.a_second:.2f}")
                cells.append(f"{speed.a_second / baseline.a_second:.2f}" if baseline else "")
                cells += f"{speed.peak_bytes / 1e9:.1f}", share if work is training else ""
                yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    for line in lines(sys.argv[1:]):
        print(line, flush=True)
