"""Validation on a user's own pairs. With no verifier, it reports the loss and shows samples."""

from collections.abc import Callable
from itertools import takewhile

import torch

from visplan.common.answers import Answer
from visplan.common.distributed import DistributedContext
from visplan.common.seeds import derive_seed
from visplan.models.model import Model
from visplan.puzzles.example import Example
from visplan.training.config import RunConfig
from visplan.training.dataloader import RunData, pair_of
from visplan.training.logger import MetricsLogger
from visplan.training.samples import LoggedSample, log_samples


def validate_pairs(
    config: RunConfig,
    model: Model,
    data: RunData,
    logger: MetricsLogger,
    distributed: DistributedContext,
    step: int,
    should_stop: Callable[[], object],
) -> float | None:
    """The mean loss, with the same noise at every step. None if any process stopped midway."""
    pairs, prepare = data.validation_pairs, model.preparer()
    assert pairs is not None
    count = min(config.validation.samples, len(pairs))
    chosen = {turn * len(pairs) // count for turn in range(count)}
    # A loss is taken one pair at a time, so that no batch size or process count changes it.
    losses, shown = [], []
    for index in takewhile(lambda _: not should_stop(), distributed.shard(list(range(len(pairs))))):
        example, seed = pairs[index], derive_seed("validation", config.seed, index)
        request, target = pair_of(example, data.prompt_format, seed)
        sample = prepare(request, target)
        with torch.no_grad(), model.mixed_precision():
            losses.append((index, float(model([sample], seed)), sample.weight))
        if index in chosen:
            shown.append((index, model.answer([request])[0].answer))
    losses, shown = sorted(distributed.gather(losses)), distributed.gather(shown)
    if len(losses) < len(pairs):
        return None
    _, sums, weights = zip(*losses, strict=True)
    loss, folder = float(sum(sums) / sum(weights)), config.out / "samples" / f"step-{step:08}"
    logger.log(step, {"validation_loss": loss})
    where = f", with samples in {folder}" * bool(shown)
    logger.notice(f"Step {step}: validation loss {loss:.5f}{where}")
    if shown and distributed.is_main_process:
        shown.sort(key=lambda pair: pair[0])
        samples = [_logged(pairs[index], answer) for index, answer in shown]
        log_samples(samples, folder, "validation_samples", step, config, logger)
    return loss


def _logged(example: Example, answer: Answer) -> LoggedSample:
    """An editor's picture has the image, its answer and the target side by side."""
    row, panels = {"file": f"{example.id}.png", "prompt": example.prompt}, [example.image]
    if isinstance(answer, str):
        return row | {"answer": answer, "target_text": example.target_text or ""}, panels, answer
    return row, [*panels, *filter(None, [answer, example.target_image])], example.prompt
