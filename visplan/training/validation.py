"""Validation: verified PASS@1 on puzzles, and the loss on a user's own pairs."""

from collections.abc import Callable

import torch

from visplan.common.answers import Answer
from visplan.common.parallel import batched, evenly_spaced
from visplan.common.seeds import derive_seed
from visplan.data.sets import PuzzleSet
from visplan.evaluation.predictors import ask
from visplan.evaluation.records import judged
from visplan.evaluation.runner import attempt_seed
from visplan.evaluation.summary import summarise
from visplan.puzzles.example import Example
from visplan.training.algorithm import TrainingContext
from visplan.training.config import RunConfig
from visplan.training.dataloader import pair_of
from visplan.training.samples import LoggedSample, log_samples

ShouldStop = Callable[[], object]


def validate(
    config: RunConfig, run: TrainingContext, step: int, should_stop: ShouldStop
) -> float | None:
    """Returns PASS@1 or, with only pairs, minus their loss. It is None if any process stopped."""
    score = None
    if run.data.validation_pairs:
        loss = _loss_on_pairs(run.data.validation_pairs, config, run, step, should_stop)
        if loss is None:
            return None
        score = -loss
    if run.data.validation:
        score = _pass_at_1(run.data.validation, config, run, step, should_stop)
    return score


def _pass_at_1(
    puzzles: PuzzleSet, config: RunConfig, run: TrainingContext, step: int, should_stop: ShouldStop
) -> float | None:
    batches = run.distributed.shard(list(batched(range(len(puzzles)), config.eval.batch_size)))
    own_indices = [index for batch in batches for index in batch]
    to_show = evenly_spaced(own_indices, config.tracking.drawings if config.tracking else 0)
    records, shown = [], []
    for batch in batches:
        if should_stop():
            break
        examples = [puzzles[index] for index in batch]
        seeds = [attempt_seed(config.seed, example, 0) for example in examples]
        replies = ask(run.model, examples, seeds)
        for index, example, reply in zip(batch, examples, replies, strict=True):
            record = judged(example, 0, reply)
            records.append(record)
            if index in to_show:
                shown.append((example.image, reply.answer, record))
    records = run.distributed.gather(records)
    if len(records) < len(puzzles):
        return None
    run.logger.log_validation(step, summarise(records, 1), shown)
    # One number must choose the weights. With several tasks, it is not reported as a score.
    solved = sum(record["solved"] for record in records)
    return round(solved / len(records), 10)


def _loss_on_pairs(
    pairs: PuzzleSet, config: RunConfig, run: TrainingContext, step: int, should_stop: ShouldStop
) -> float | None:
    """Returns the mean loss, with the same noise at every step, and saves some answers."""
    model, distributed = run.model, run.distributed
    prepare, indices = model.preparer(), list(range(len(pairs)))
    to_show = evenly_spaced(indices, config.validation.samples)
    losses, answers = [], []
    # The loss is taken one pair at a time, so that no batch size or process count changes it.
    for index in distributed.shard(indices):
        if should_stop():
            break
        seed = derive_seed("validation", config.seed, index)
        request, target = pair_of(pairs[index], run.data.prompt_format, seed)
        sample = prepare(request, target)
        with torch.no_grad(), model.mixed_precision():
            losses.append((index, float(model([sample], seed)), sample.weight))
        if index in to_show:
            answers.append((index, model.answer([request])[0].answer))
    losses, shown = sorted(distributed.gather(losses)), dict(distributed.gather(answers))
    if len(losses) < len(pairs):
        return None

    _, sums, weights = zip(*losses, strict=True)
    loss = float(sum(sums) / sum(weights))
    run.logger.log(step, {"validation_loss": loss})
    message = f"Step {step}: validation loss {loss:.5f}"
    if shown and distributed.is_main_process:
        folder = config.out / "samples" / f"step-{step:08}"
        samples = [_logged(pairs[index], shown[index]) for index in sorted(shown)]
        log_samples(samples, folder, "validation_samples", step, config, run.logger)
        message += f", with samples in {folder}"
    run.logger.notice(message)
    return loss


def _logged(example: Example, answer: Answer) -> LoggedSample:
    """An editor's picture has the image, its answer and the target side by side."""
    row, panels = {"file": f"{example.id}.png", "prompt": example.prompt}, [example.image]
    if isinstance(answer, str):
        return row | {"answer": answer, "target_text": example.target_text or ""}, panels, answer
    return row, [*panels, *filter(None, [answer, example.target_image])], example.prompt
